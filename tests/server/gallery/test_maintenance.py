import csv
import signal
import subprocess
import sys
import threading

import pytest

from fusereid.datasets.drawn import drawn_jpeg
from fusereid.datasets.folders import find_crops
from fusereid.errors import FusereidError
from fusereid.machine.files import new_folder
from fusereid.schemas import Labelling
from fusereid_server.gallery import records
from fusereid_server.gallery.adding import Upload, add, add_once
from fusereid_server.gallery.erasing import erase_one
from fusereid_server.gallery.migrating import migrate
from fusereid_server.storage.redis.store import RedisStore
from fusereid_server.storage.sqlite.backup import copy_gallery
from fusereid_server.storage.sqlite.store import SqliteStore
from harness import Server, all_records, folder_bytes, post
from made_gallery import answer, ids, opened
from redis_nodes import wait_until

UPLOADS = [Upload(b"image %d." % n, f"c{n % 3}", id=str(n), person_id=f"p{n % 7}") for n in range(150)]
CROPS = [drawn_jpeg(person, 0) for person in range(70)]


def test_backup_under_load_and_restore(server, http, fusereid, tmp_path):
    post(http, "/gallery", *CROPS[:4], camera_id="c").raise_for_status()
    done = threading.Event()

    def keep_uploading():
        while not done.wait(0.02):
            post(http, "/gallery", *CROPS[4:8], camera_id="c").raise_for_status()

    (thread := threading.Thread(target=keep_uploading)).start()
    backup = fusereid("backup", "--gallery", server.gallery, "--out", tmp_path / "backup")
    done.set()
    thread.join()
    assert backup.returncode == 0, backup.stderr
    assert "already exists" in fusereid("restore", tmp_path / "backup", "--gallery", server.gallery).stderr
    assert fusereid("restore", tmp_path / "backup", "--gallery", tmp_path / "restored").returncode == 0

    with Server(tmp_path / "restored") as restored:
        copied = all_records(restored.http)
        assert copied == all_records(http)[: len(copied)]
        assert len(copied) % 4 == 0
        assert post(restored.http, "/query", CROPS[2]).json()["results"][0]["id"] == copied[2]["id"]


def test_a_damaged_backup_is_not_restored(tmp_path):
    with opened(tmp_path / "gallery") as gallery:
        add(gallery, UPLOADS)
    with (tmp_path / "gallery/gallery.sqlite").open("r+b") as file:
        file.seek(4096 * 20)
        file.write(b"\xff" * 4096 * 8)
    with pytest.raises(FusereidError, match="damaged"):
        copy_gallery(tmp_path / "gallery", tmp_path / "restored")
    assert [path.name for path in tmp_path.iterdir()] == ["gallery"]


@pytest.mark.parametrize("command", ["backup", "export-crops"])
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_copy_that_is_stopped_leaves_no_crop_behind(tmp_path, command, stop):
    with opened(tmp_path / "gallery") as gallery:
        add(gallery, [Upload(CROPS[0], "c")])
    script = f"""
import os
from fusereid.machine import files
from fusereid.terminal.cli import main
files.sync = lambda _: os.kill(os.getpid(), {stop.value})
main()"""
    arguments = [command, "--gallery", tmp_path / "gallery", "--out", tmp_path / "copies/monday"]
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode in (128 + stop, -stop)
    wait_until(lambda: not any((tmp_path / "copies").iterdir()), 10)


def test_what_a_power_cut_left_goes_with_the_next_copy(tmp_path):
    (left := tmp_path / "monday.17.fusereid-unfinished/contents").mkdir(parents=True)
    (left / "crop.jpg").write_bytes(CROPS[0])
    with new_folder(tmp_path / "tuesday") as running, new_folder(tmp_path / "wednesday"):
        assert (left.exists(), running.exists()) == (False, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["tuesday", "wednesday"]


def contents(gallery):
    crops = [records.crop_of(gallery.store, name)[1] for name in ids(gallery)]
    return crops, [(match.id, round(match.distance, 4)) for match in answer(gallery, b"who").results]


def test_a_gallery_moves_to_redis_and_back_though_each_move_is_interrupted(node, tmp_path, fail_on_call, fusereid):
    with opened(tmp_path / "a") as first:
        add(first, UPLOADS)
    with fail_on_call(RedisStore, "add", 2):
        migrate(str(tmp_path / "a"), node.url)
    with pytest.raises(FusereidError, match="half copied"):
        opened(node.url)
    with opened(tmp_path / "a") as first:
        erase_one(first, "1", "test")
        records.label(first, "2", Labelling(person_id="changed"))
        expected = contents(first)
    assert "Copied 149 crops" in fusereid("migrate", "--gallery", tmp_path / "a", "--to", node.url).stdout
    with pytest.raises(FusereidError, match="already holds"):
        migrate(str(tmp_path / "a"), node.url)

    with fail_on_call(SqliteStore, "add", 2):
        migrate(node.url, str(tmp_path / "b"))
    with pytest.raises(FusereidError, match="half copied"):
        opened(tmp_path / "b")
    with opened(node.url, None) as second:
        assert contents(second) == expected
        erase_one(second, "3", "test")
        add(second, [Upload(b"late", "c", id="late")])
        assert ids(second)[-1] == "late"
        expected = contents(second)
    assert migrate(node.url, str(tmp_path / "b")) == 149
    assert b"image 3." not in folder_bytes(tmp_path / "b")
    with opened(tmp_path / "b", None) as third:
        assert contents(third) == expected
        assert add_once(third, [UPLOADS[n] for n in (0, 1, 3)]) == ["present", "erased", "erased"]


@pytest.mark.both_back_ends
def test_exported_crops_read_back_and_their_names_stay_text(server, http, fusereid, tmp_path):
    cameras = ["../../up", "=1+1", "'=1", "a/b", "a_b"]
    post(http, "/gallery", *CROPS[:5], camera_id=cameras, track_id="-7", captured_at=1772366400).raise_for_status()
    assert fusereid("export-crops", "--gallery", server.gallery, "--out", tmp_path / "out").returncode == 0

    crops = find_crops(tmp_path / "out")
    assert [(crop.camera, crop.read()) for crop in crops] == list(zip(cameras, CROPS, strict=False))
    assert {(crop.track, crop.time.timestamp()) for crop in crops} == {("-7", 1772366400)}
    assert {crop.path.resolve().parents[1] for crop in crops} == {tmp_path / "out"}
    with (tmp_path / "out/crops.csv").open() as file:
        assert not any(cell.startswith(("=", "-")) for row in csv.reader(file) for cell in row)
