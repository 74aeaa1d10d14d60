import json
import os
import random
import re
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from fusereid.datasets.drawn import drawn_jpeg
from fusereid.model.features import pack
from fusereid.schemas import Filter, Labelling
from fusereid_client import Client
from fusereid_server.audit import digest
from fusereid_server.faults import ErasurePending
from fusereid_server.gallery import records
from fusereid_server.gallery.adding import Upload, add
from fusereid_server.gallery.erasing import erase
from fusereid_server.storage.sqlite import store
from harness import Server, all_records, folder_bytes, post
from made_gallery import opened, rebuild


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
    with opened(tmp_path, exact_up_to=100) as gallery:
        for turn in range(12):
            names = [f"n{turn}x{row}n" for row in range(400)]
            uploads = [
                Upload(f"{name} ".encode() * source.randint(1, 900), f"c{source.randrange(4)}", id=name, person_id=name)
                for name in names
            ]
            add(gallery, uploads)
            features = gallery.searcher().model.see([upload.image for upload in uploads])
            records.label(gallery, names[0], Labelling(track_id=names[0]))
            rebuild(gallery)
            alive |= dict(zip(names, pack(features.embeddings), strict=True))
            erase(gallery, Filter(cameras=source.sample(["c0", "c1", "c2", "c3"], 3)), "test")
            sizes.append((tmp_path / "gallery.sqlite").stat().st_size)
        kept = {record.id for record in records.page(gallery, Filter(), 0, 1000).items}
        data = folder_bytes(tmp_path)

    assert {name.decode() for name in re.findall(rb"n\d+x\d+n", data)} == kept
    assert {name for name in list(alive)[::5] if alive[name].tobytes() in data} == kept & set(list(alive)[::5])
    assert sizes[-1] < 2 * sizes[0]


def test_nothing_personal_lies_on_a_page_that_sqlite_may_move(tmp_path):
    with opened(tmp_path) as gallery:
        lengths = [*range(3880, 4010), 1, 8000, 70_000]
        add(gallery, [Upload(b"SECRET" * (n // 6) + bytes(n % 6), "SECRET") for n in lengths])
    data = (tmp_path / "gallery.sqlite").read_bytes()
    pages = [data[start : start + 4096] for start in range(4096, len(data), 4096)]
    # A b-tree page starts with its type; an overflow page starts with a page number, whose first byte is zero.
    assert {page[0] for page in pages if b"SECRET" in page} == {0}


def test_an_erasure_that_a_backup_holds_up_is_not_confirmed_until_it_is_complete(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "PURGE_SECONDS", 0)
    with opened(tmp_path) as gallery:
        add(gallery, [Upload(b"SECRET", "c")])
        with closing(sqlite3.connect(tmp_path / "gallery.sqlite")) as backup:
            backup.executescript("BEGIN; SELECT * FROM crops")
            for _ in range(2):
                with pytest.raises(ErasurePending, match="running backup"):
                    erase(gallery, Filter(cameras=["c"]), "test")
            assert len(gallery) == 0
        gallery.keep_up()
        assert b"SECRET" not in folder_bytes(tmp_path)
        assert [erase(gallery, Filter(cameras=["c"]), "test") for _ in range(2)] == [1, 0]


def test_an_erasure_during_a_slow_backup_is_reported_rightly_and_holds_no_upload_up(server, http):
    post(http, "/gallery", drawn_jpeg(0, 0), camera_id="c", id="a").raise_for_status()
    with Client(server.url) as client, ThreadPoolExecutor(1) as pool:
        with closing(sqlite3.connect(server.gallery / "gallery.sqlite")) as backup:
            backup.executescript("BEGIN; SELECT * FROM crops")
            erasure, uploads = pool.submit(client.erase, "a"), 0
            while 'method="DELETE",route="/gallery/{id}",status="503"' not in http.get("/metrics").text:
                uploads += post(http, "/gallery", drawn_jpeg(1, 0), camera_id="c").is_success
                time.sleep(0.1)
        assert (erasure.result(), uploads > 5) == (1, True)


def test_an_erasure_that_is_killed_leaves_an_audit_line(tmp_path):
    script = """
import os, sys
from fusereid.schemas import Filter
from fusereid_server.gallery import adding, erasing
from made_gallery import opened
with opened(sys.argv[1], audit=sys.argv[1] + "/audit.log") as gallery:
    adding.add(gallery, [adding.Upload(b"x", "c", person_id="ann")])
    remove = gallery.store.remove
    gallery.store.remove = lambda headers: (remove(headers), os.kill(os.getpid(), 9))
    erasing.erase(gallery, Filter(person_id="ann"), "desk")
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", script, tmp_path], env=environment).returncode == -9
    line = json.loads((tmp_path / "audit.log").read_text())
    assert (line["action"], line["caller"], line["person_id"]) == ("erase begun", "desk", digest("ann"))


def test_retention_erases_by_capture_and_by_arrival(tmp_path):
    day, now = 86400, int(time.time())
    crops = [drawn_jpeg(person, 0) for person in range(3)]
    with Server(tmp_path) as server:
        times = [now - 3 * day, now - day, now + 99 * day]
        post(server.http, "/gallery", *crops, camera_id="c", id=["old", "new", "future"], captured_at=times)
    with Server(tmp_path, retention_days=2) as server:
        assert [record["id"] for record in all_records(server.http)] == ["new", "future"]
        refused = post(server.http, "/gallery", crops[0], camera_id="c", captured_at=times[0])
        assert (refused.status_code, refused.json()["error"]) == (422, "too_old")
    with Server(tmp_path, retention_days=0.5 / day) as server:
        post(server.http, "/gallery", crops[0], camera_id="c", captured_at=now + day).raise_for_status()
        for _ in range(300):
            if not (left := all_records(server.http)):
                break
            time.sleep(0.1)
    assert left == []
    assert '"caller": "(retention)"' in (tmp_path / "audit.log").read_text()
