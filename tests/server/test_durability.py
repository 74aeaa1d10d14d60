import resource
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import crashes
from fusereid.datasets.drawn import drawn_jpeg
from fusereid.errors import FusereidError
from fusereid_server.gallery.crops import Upload
from fusereid_server.gallery.embedded.gallery import RESERVED_BYTES, EmbeddedGallery
from fusereid_server.refusals import Refusal
from harness import Server, all_records, post
from made_features import MANIFEST, made_features

CROP = drawn_jpeg(0, 0)


def test_kill_9_loses_nothing_and_brings_nothing_back(tmp_path):
    counts = crashes.run(tmp_path, kills=6)
    assert min(counts["added"], counts["erased"], counts["cut off"]) > 0


def test_commits_are_synced(tmp_path):
    with closing(EmbeddedGallery(tmp_path, MANIFEST)) as gallery, gallery.store.database.writing() as connection:
        assert connection.execute("PRAGMA synchronous").fetchone() == (2,)


def test_when_writes_fail_uploads_get_507_and_queries_go_on(tmp_path):
    with Server(tmp_path) as server:
        post(server.http, "/gallery", CROP, camera_id="c", id="kept").raise_for_status()
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        refused = post(server.http, "/gallery", CROP, camera_id="c", id="refused")
        assert (refused.status_code, refused.json()["error"]) == (507, "storage")
        assert [match["id"] for match in post(server.http, "/query", CROP).json()["results"]] == ["kept"]

        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        post(server.http, "/gallery", CROP, camera_id="c", id="later").raise_for_status()
    with Server(tmp_path) as server:
        assert [record["id"] for record in all_records(server.http)] == ["kept", "later"]


def test_uploads_leave_room_for_erasing_and_go_on_after_it(tmp_path, monkeypatch):
    with closing(EmbeddedGallery(tmp_path, MANIFEST)) as gallery:
        gallery.add([Upload(bytes(2**20), "c", id="a")], made_features(1, 0))
        nearly_full = shutil.disk_usage(tmp_path)._replace(free=RESERVED_BYTES)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
        with pytest.raises(Refusal, match="disk is full"):
            gallery.add([Upload(b"x", "c")], made_features(1, 1))
        gallery.erase_one("a")
        gallery.add([Upload(b"x", "c", id="b")], made_features(1, 1))
        assert (len(gallery), gallery.get("b").image) == (1, b"x")


def test_a_second_process_is_refused(server, fusereid):
    for command in (["serve", "--port", "0"], ["reembed"]):
        run = fusereid(*command, "--gallery", server.gallery)
        assert run.returncode == 1
        assert "in use by another process" in run.stderr


def test_a_graceful_stop_finishes_the_request_in_hand(tmp_path):
    with Server(tmp_path) as server, ThreadPoolExecutor(1) as pool:
        upload = pool.submit(post, server.http, "/gallery", *[CROP] * 256, camera_id="c")
        while not upload.done() and "fusereid_requests_in_progress 1.0" not in server.http.get("/metrics").text:
            time.sleep(0.005)
        server.process.terminate()
        assert upload.result().status_code == 201
        server.process.wait(60)
    assert not (tmp_path / "gallery.sqlite-wal").exists()


def test_a_newer_format_or_a_foreign_file_is_refused_and_left_alone(tmp_path):
    EmbeddedGallery(tmp_path, MANIFEST).close()
    path = tmp_path / "gallery.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(FusereidError, match=r"has format 2.*upgrade fusereid"):
        EmbeddedGallery(tmp_path, MANIFEST)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(FusereidError, match="is damaged"):
        EmbeddedGallery(tmp_path, MANIFEST)
    assert path.read_bytes() == b"not a database" * 100
