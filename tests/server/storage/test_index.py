import threading
import time

import numpy as np
import pytest

from fusereid.datasets.drawn import drawn_jpeg
from fusereid.model.features import Features, unit
from fusereid.schemas import Filter
from fusereid_server.gallery.erasing import erase, erase_one
from fusereid_server.storage.index import faiss_indexes as index
from harness import Server, post
from made_features import made_features
from made_gallery import answer, fill, found, opened


def shortlister(gallery):
    return gallery.store.memory[gallery.searcher().space]


def finds_each(gallery, features, name):
    return all(
        found(gallery, features[row : row + 1], top_k=1) == [f"{name}{row}"] for row in range(0, len(features), 20)
    )


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Opens a gallery whose IVF index probes so few cells that a crop in the wrong cell would be missed."""
    monkeypatch.setattr(index, "PROBED_SHARE", 0)
    monkeypatch.setattr(index, "FEWEST_PROBES", 12)

    def reopen():
        return opened(tmp_path, exact_up_to=1000, camera_correction=False)

    with reopen() as gallery:
        fill(gallery, made_features(3000, 0), "a")
        assert shortlister(gallery).needs_rebuild()
        shortlister(gallery).rebuild()
    return reopen


def test_a_stale_snapshot_is_brought_up_to_date(large):
    with large() as gallery:
        for row in range(1, 400, 2):
            erase_one(gallery, f"a{row}", "test")
        fill(gallery, made_features(400, 1), "b")  # Half of them take the freed slots.
    with large() as gallery:
        assert shortlister(gallery).index.kind == "ivf"
        assert finds_each(gallery, made_features(3000, 0), "a")
        assert finds_each(gallery, made_features(400, 1), "b")


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-50], lambda data: data[:5000] + bytes(64) + data[5064:]]
)
def test_a_damaged_snapshot_is_rebuilt_and_queries_are_right_meanwhile(large, tmp_path, damage):
    (tmp_path / "index.npz").write_bytes(damage((tmp_path / "index.npz").read_bytes()))
    with large() as gallery:
        assert shortlister(gallery).index is None
        assert finds_each(gallery, made_features(3000, 0), "a")
        shortlister(gallery).rebuild()
    with large() as gallery:
        assert shortlister(gallery).index.kind == "ivf"


def test_crops_of_a_camera_with_a_strong_look_are_found_by_their_own_picture(large, tmp_path):
    people, look = made_features(400, 1), made_features(1, 2)
    night = Features(unit(people.embeddings + look.embeddings), people.parts)
    with opened(tmp_path, exact_up_to=1000) as gallery:
        fill(gallery, night, "night")
        assert (shortlister(gallery).index.kind, gallery.searcher().site().looks.cameras) == ("ivf", 2)
        assert finds_each(gallery, night, "night")


def test_a_filter_finds_its_crops_though_they_are_the_farthest_of_all(large):
    query = made_features(1, 5)
    opposite = Features(unit(0.1 * made_features(3, 6).embeddings - query.embeddings), made_features(3, 6).parts)
    with large() as gallery:
        fill(gallery, opposite, "far")
        assert set(found(gallery, query, cameras=["far"])) == {"far0", "far1", "far2"}


def test_one_long_track_does_not_crowd_out_the_other_groups(large):
    query = made_features(1, 5)
    with large() as gallery:
        fill(gallery, query[np.zeros(2500, int)], "parked", track_id="t")
        matches = answer(gallery, query, group_by="track").results
    assert [match.track_id for match in matches] == ["t"] + [None] * 9


def test_what_changes_during_a_rebuild_is_in_the_new_index(large):
    with large() as gallery:
        done = threading.Event()

        def rebuild():
            while not done.is_set():
                shortlister(gallery).rebuild()

        (thread := threading.Thread(target=rebuild)).start()
        try:
            for seed in range(1, 30):
                erase(gallery, Filter(cameras=[f"n{seed - 2}-"]), "test")
                fill(gallery, made_features(41, seed), f"n{seed}-")
                assert finds_each(gallery, made_features(41, seed), f"n{seed}-")
        finally:
            done.set()
            thread.join()
        assert finds_each(gallery, made_features(41, 28), "n28-")


def test_a_server_swaps_the_compressed_index_in_by_itself(tmp_path):
    crops = [drawn_jpeg(person, 0) for person in range(100)]
    with Server(tmp_path, exact_up_to=50) as server:
        post(server.http, "/gallery", *crops, camera_id="c", id=list(range(100))).raise_for_status()
        for _ in range(300):
            assert post(server.http, "/query", crops[7]).json()["results"][0]["id"] == "7"
            if kind := server.http.get("/healthz").json()["index"] == "ivf":
                break
            time.sleep(0.1)
    assert kind
