import random
import re
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

from fusereid.datasets.drawn import drawn_jpeg
from fusereid.model.features import pack
from fusereid.schemas import Filter, Labelling
from fusereid_server.gallery.crops import Upload
from fusereid_server.gallery.embedded import database
from fusereid_server.gallery.embedded.gallery import EmbeddedGallery
from fusereid_server.refusals import Refusal
from harness import Server, all_records, folder_bytes, post
from made_features import MANIFEST, made_features


def test_an_erased_crop_is_in_no_file(server, http):
    crop = drawn_jpeg(77, 0)
    labels = {"id": "erased-id", "person_id": "erased-person", "track_id": "erased-track"}
    post(http, "/gallery", drawn_jpeg(78, 0), camera_id="c")
    post(http, "/gallery", crop, camera_id="c", **labels)
    vectors = post(http, "/embed", crop).json()["items"][0]
    traces = [crop[700:764], crop[-64:], b"erased-id", b"erased-person", b"erased-track"]
    traces += [pack(np.float32(vector)).tobytes() for vector in (vectors["embedding"], vectors["parts"][0])]

    assert all(trace in folder_bytes(server.gallery) for trace in traces)
    http.delete("/gallery", params={"person_id": "erased-person"}).raise_for_status()
    assert not any(trace in folder_bytes(server.gallery) for trace in traces)


def test_churn_leaves_no_trace_and_reuses_the_space(tmp_path):
    source, alive, sizes = random.Random(0), {}, []
    with closing(EmbeddedGallery(tmp_path, MANIFEST, exact_up_to=100)) as gallery:
        for turn in range(12):
            names = [f"n{turn}x{row}n" for row in range(400)]
            features = made_features(400, turn)
            uploads = [
                Upload(f"{name} ".encode() * source.randint(1, 900), f"c{source.randrange(4)}", id=name, person_id=name)
                for name in names
            ]
            gallery.add(uploads, features)
            gallery.relabel(names[0], Labelling(track_id=names[0]))
            gallery.shortlister.rebuild()
            alive |= dict(zip(names, pack(features.embeddings), strict=True))
            gallery.erase(Filter(cameras=source.sample(["c0", "c1", "c2", "c3"], 3)))
            sizes.append((tmp_path / "gallery.sqlite").stat().st_size)
        kept = {record.id for record in gallery.page(Filter(), 0, 1000).items}
        data = folder_bytes(tmp_path)

    assert {name.decode() for name in re.findall(rb"n\d+x\d+n", data)} == kept
    assert {name for name in list(alive)[::5] if alive[name].tobytes() in data} == kept & set(list(alive)[::5])
    assert sizes[-1] < 2 * sizes[0]


def test_nothing_personal_lies_on_a_page_that_sqlite_may_move(tmp_path):
    with closing(EmbeddedGallery(tmp_path, MANIFEST)) as gallery:
        lengths = [*range(3880, 4010), 1, 8000, 70_000]
        gallery.add([Upload(b"SECRET" * (n // 6) + bytes(n % 6), "SECRET") for n in lengths], made_features(133, 0))
    data = (tmp_path / "gallery.sqlite").read_bytes()
    pages = [data[start : start + 4096] for start in range(4096, len(data), 4096)]
    # A b-tree page starts with its type; an overflow page starts with a page number, whose first byte is zero.
    assert {page[0] for page in pages if b"SECRET" in page} == {0}


def test_an_erasure_that_a_backup_holds_up_is_not_confirmed_until_it_is_complete(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0)
    with closing(EmbeddedGallery(tmp_path, MANIFEST)) as gallery:
        gallery.add([Upload(b"SECRET", "c")], made_features(1, 0))
        with closing(sqlite3.connect(tmp_path / "gallery.sqlite")) as backup:
            backup.executescript("BEGIN; SELECT * FROM crops")
            for _ in range(2):
                with pytest.raises(Refusal, match="running backup"):
                    gallery.erase(Filter(cameras=["c"]))
            assert len(gallery) == 0
        gallery.keep_up()
        assert b"SECRET" not in folder_bytes(tmp_path)


def test_retention_erases_by_capture_and_by_arrival(tmp_path):
    day, now = 86400, int(time.time())
    crops = [drawn_jpeg(person, 0) for person in range(3)]
    with Server(tmp_path) as server:
        times = [now - 3 * day, now - day, now + 99 * day]
        post(server.http, "/gallery", *crops, camera_id="c", id=["old", "new", "future"], captured_at=times)
    with Server(tmp_path, retention_days=2) as server:
        assert [record["id"] for record in all_records(server.http)] == ["new", "future"]
    with Server(tmp_path, retention_days=0.5 / day) as server:
        post(server.http, "/gallery", crops[0], camera_id="c", captured_at=now + day).raise_for_status()
        for _ in range(300):
            if not (left := all_records(server.http)):
                break
            time.sleep(0.1)
    assert left == []
    assert '"caller": "(retention)"' in (tmp_path / "audit.log").read_text()
