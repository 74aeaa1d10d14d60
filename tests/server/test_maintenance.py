import csv
import threading
from contextlib import closing

import pytest

from fusereid.datasets.drawn import drawn_jpeg
from fusereid.datasets.folders import find_crops
from fusereid.errors import FusereidError
from fusereid.model.embedder import Embedder
from fusereid.model.imaging import decode
from fusereid.schemas import Filter
from fusereid_server.gallery.crops import Upload
from fusereid_server.gallery.embedded.backup import copy_gallery
from fusereid_server.gallery.embedded.gallery import EmbeddedGallery
from fusereid_server.gallery.embedded.reembedding import reembed
from harness import Server, all_records, folder_bytes, post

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
        records = all_records(restored.http)
        assert records == all_records(http)[: len(records)]
        assert len(records) % 4 == 0
        assert post(restored.http, "/query", CROPS[2]).json()["results"][0]["id"] == records[2]["id"]


@pytest.fixture
def gallery(tmp_path, shipped, embedder):
    """A closed gallery under the shipped model, with some of its slots reused, and its records."""
    features = embedder.embed([decode(crop, shipped.manifest.size) for crop in CROPS])
    uploads = [Upload(crop, f"c{n % 3}", id=str(n), person_id=f"person-{n}-") for n, crop in enumerate(CROPS)]
    with closing(EmbeddedGallery(tmp_path / "gallery", shipped.manifest)) as opened:
        opened.add(uploads[:60], features[:60])
        opened.erase(Filter(person_id="person-5-"))
        opened.add(uploads[60:], features[60:])
        return opened.folder, [record.model_dump(mode="json") for record in opened.page(Filter(), 0, 100).items]


def test_a_damaged_backup_is_not_restored(gallery, tmp_path):
    with (gallery[0] / "gallery.sqlite").open("r+b") as file:
        file.seek(4096 * 20)
        file.write(b"\xff" * 4096 * 8)
    with pytest.raises(FusereidError, match="damaged"):
        copy_gallery(gallery[0], tmp_path / "restored")
    assert [path.name for path in tmp_path.iterdir()] == ["gallery"]


def interrupt_reembedding(folder, bundle):
    embedder = Embedder.open(bundle, "cpu")
    once = iter([embedder.embed])
    embedder.embed = lambda *crops: next(once)(*crops)
    with pytest.raises(StopIteration):
        reembed(folder, bundle.manifest, embedder)


def test_reembedding_resumes_and_the_old_gallery_stays_whole_until_it_ends(gallery, tiny, shipped, fusereid):
    folder, records = gallery
    with pytest.raises(FusereidError, match="fusereid reembed"):
        EmbeddedGallery(folder, tiny.manifest)
    interrupt_reembedding(folder, tiny)
    with Server(folder) as server:
        assert all_records(server.http) == records
        records += post(server.http, "/gallery", drawn_jpeg(99, 0), camera_id="c").json()["items"]

    assert "Resuming after 64 crops" in fusereid("reembed", "--gallery", folder, "--model", tiny.folder).stderr
    with Server(folder, model=tiny.folder) as server:
        assert all_records(server.http) == records
        for number in (0, 40, 60, 69):
            best = post(server.http, "/query", CROPS[number], rerank=False).json()["results"][0]
            assert (best["id"], best["distance"]) == (str(number), pytest.approx(0, abs=0.01))
    with pytest.raises(FusereidError, match="fusereid reembed"):
        EmbeddedGallery(folder, shipped.manifest)


def test_an_unfinished_reembedding_does_not_keep_an_erased_crop(gallery, tiny, shipped):
    interrupt_reembedding(gallery[0], tiny)
    with closing(EmbeddedGallery(gallery[0], shipped.manifest)) as opened:
        opened.erase_one("1")
        assert b"person-1-" not in folder_bytes(gallery[0])
    assert reembed(gallery[0], tiny.manifest, Embedder.open(tiny)) == 68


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
