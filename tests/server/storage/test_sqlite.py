import resource
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

import crashes
from fusereid.datasets.drawn import drawn_jpeg
from fusereid.errors import FusereidError
from fusereid.schemas import Filter
from fusereid_server.faults import Full
from fusereid_server.gallery.adding import Upload, add
from fusereid_server.gallery.erasing import erase, erase_one
from harness import Server, all_records, folder_bytes, post
from made_gallery import found, ids, made_bundle, opened, reembed

CROP = drawn_jpeg(0, 0)


def test_kill_9_loses_nothing_and_brings_nothing_back(tmp_path):
    counts = crashes.run(tmp_path, kills=6)
    assert min(counts["added"], counts["erased"], counts["cut off"]) > 0


def test_commits_are_synced(tmp_path):
    with opened(tmp_path) as gallery, gallery.store.database.writing() as connection:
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


def fill_up(disk):
    with suppress(OSError), (disk / "other").open("ab", 0) as file:
        while True:
            file.write(bytes(2**20))
    assert shutil.disk_usage(disk).free == 0


def test_uploads_leave_room_for_erasing_and_go_on_after_it(small_disk):
    with opened(small_disk) as gallery:
        with pytest.raises(Full, match="disk is full"):  # noqa: PT012
            for number in range(160):
                add(gallery, [Upload(bytes(2**20), "c", id=str(number))])
        assert shutil.disk_usage(small_disk).free > 2**24
        for number in range(4):
            erase_one(gallery, str(number), "test")
        add(gallery, [Upload(b"x", "c", id="later")])
        assert ids(gallery)[-1] == "later"


def test_on_a_disk_that_something_else_keeps_full_a_gallery_opens_and_erases(small_disk):
    folder = small_disk / "gallery"
    with opened(folder) as gallery:
        for number in range(4):
            add(gallery, [Upload(b"SECRET" * 2**21, "large", id=str(number))])
        add(gallery, [Upload(b"x", "small", id=name) for name in "ab"])
    fill_up(small_disk)
    with opened(folder) as gallery:
        gallery.keep_up()
        for wanted, count in (({"cameras": ["large"]}, 4), ({}, 2)):
            fill_up(small_disk)
            with pytest.raises(Full):
                add(gallery, [Upload(b"x", "c")])
            assert {"a", "b"} <= set(found(gallery, b"x"))
            assert erase(gallery, Filter(**wanted), "test") == count
        assert b"SECRET" not in folder_bytes(folder)


def test_reembedding_is_refused_before_it_can_fill_the_disk(small_disk):
    with opened(small_disk) as gallery:
        add(gallery, [Upload(b"%d" % number, "c") for number in range(2000)])
        free = shutil.disk_usage(small_disk).free
        with pytest.raises(Full, match="disk is full"):
            reembed(small_disk, made_bundle("wide", 60_000))
        assert shutil.disk_usage(small_disk).free > free - 2**20
        add(gallery, [Upload(b"x", "c", id="later")])
        assert found(gallery, b"x")[0] == "later"


def test_a_second_server_is_refused(server, fusereid):
    run = fusereid("serve", "--port", "0", "--gallery", server.gallery)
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
    opened(tmp_path).thing.close()
    path = tmp_path / "gallery.sqlite"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 3")
    with pytest.raises(FusereidError, match=r"has format 3.*upgrade fusereid"):
        opened(tmp_path)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(FusereidError, match="is damaged"):
        opened(tmp_path)
    assert path.read_bytes() == b"not a database" * 100
