import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import pytest

import model_change
from fusereid.datasets.drawn import drawn_jpeg
from fusereid.errors import FusereidError
from fusereid.schemas import Filter, Labelling
from fusereid_server.gallery import records, reembedding
from fusereid_server.gallery.adding import Upload, add
from fusereid_server.gallery.bundles import bundle_of, has_bundle, kind_of
from fusereid_server.gallery.erasing import erase, erase_one
from fusereid_server.storage.locations import open_store
from fusereid_server.storage.sqlite.store import SqliteStore
from harness import Server, all_records, folder_bytes, post
from made_gallery import MadeModel, answer, found, ids, listed, made_bundle, opened, reembed
from redis_nodes import wait_until

UPLOADS = [Upload(b"image %d." % n, f"c{n % 3}", id=str(n)) for n in range(150)]
FIRST, NEXT, THIRD = made_bundle(), made_bundle("next", 48), made_bundle("third", 20)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(reembedding, "CHANGE_OVER_SECONDS", 0)


def answers_by(gallery):
    """The model, once every crop has been found by its own picture."""
    names = ids(gallery)
    replies = [answer(gallery, b"image %s." % name.encode(), top_k=1, rerank=False) for name in names[::7] + names[-1:]]
    assert [reply.results[0].id for reply in replies] == names[::7] + names[-1:]
    assert sorted(found(gallery, b"", top_k=1000)) == sorted(names)
    (model,) = {reply.model for reply in replies}
    return model


def go_back(location):
    with closing(open_store(location)) as store, bundle_of(store, reembedding.way_back(store)) as bundle:
        reembed(location, bundle, back=True)


@pytest.mark.parametrize(("step", "call"), [("change", 1), ("fill", 2), ("change", 2), ("change", 3), ("forget", 1)])
def test_a_run_that_is_killed_at_any_step_resumes_while_the_gallery_changes(
    gallery, location, fail_on_call, step, call
):
    add(gallery, UPLOADS[:140])
    with fail_on_call(type(gallery.store), step, call):
        reembed(location, NEXT)
    add(gallery, UPLOADS[140:])
    erase(gallery, Filter(cameras=["c0"]), "test")
    records.label(gallery, "1", Labelling(person_id="p"))
    before = listed(gallery)
    assert answers_by(gallery) in ("made", "next")

    reembed(location, NEXT, model := MadeModel(NEXT))
    assert model.embedded == {("change", 1): 100, ("fill", 2): 51}.get((step, call), 0)
    assert (answers_by(gallery), listed(gallery), found(gallery, b"", person_id="p")) == ("next", before, ["1"])


def test_the_old_vectors_are_kept_until_the_server_has_changed_over(gallery, location, monkeypatch, fail_on_call):
    monkeypatch.setattr(reembedding, "CHANGE_OVER_SECONDS", 30)
    add(gallery, UPLOADS)
    with fail_on_call(type(gallery.store), "fill"):
        reembed(location, NEXT)
    gallery.keep_up()
    (command := threading.Thread(target=reembed, args=(location, NEXT))).start()
    wait_until(lambda: gallery.store.state().answering.fingerprint == "next")
    time.sleep(0.3)
    assert (answers_by(gallery), command.is_alive()) == ("made", True)
    gallery.keep_up()
    command.join(10)
    assert (answers_by(gallery), command.is_alive()) == ("next", False)


def test_going_back_calls_off_a_change_or_undoes_it(gallery, location, fail_on_call):
    add(gallery, UPLOADS[:100])
    with pytest.raises(FusereidError, match="no earlier model"):
        go_back(location)
    with fail_on_call(type(gallery.store), "fill", 2):
        reembed(location, THIRD)
    go_back(location)
    assert (gallery.store.state().other, has_bundle(gallery.store, "third")) == (None, False)

    reembed(location, NEXT)
    with opened(location) if location.startswith("redis") else nullcontext(gallery) as other:
        add(other, UPLOADS[100:])
    with fail_on_call(type(gallery.store), "fill", 2):
        go_back(location)
    for _ in range(2):  # A repeat resumes, and never goes forward again. The server may have heard of no change.
        go_back(location)
    assert (answers_by(gallery), len(gallery)) == ("made", 150)


def test_a_gallery_knows_its_model(location, caplog):
    with opened(location) as gallery:
        add(gallery, UPLOADS[:20])
    with pytest.raises(FusereidError, match="fusereid reembed"):
        opened(location, NEXT)
    reembed(location, THIRD)
    reembed(location, NEXT)
    for given in (None, NEXT, FIRST):
        with opened(location, given) as gallery:
            assert answers_by(gallery) == "next"
    assert "--model is made" in caplog.text


def test_a_gallery_whose_model_is_gone_is_reembedded_unless_it_is_given_again(location, fail_on_call, capsys):
    with opened(location) as gallery:
        add(gallery, UPLOADS)
        gallery.store.forget(kind_of("made"))
    with fail_on_call(type(gallery.store), "fill", 2):
        opened(location, NEXT)
    assert "is not here" in capsys.readouterr().err
    with opened(location, FIRST) as gallery:
        assert answers_by(gallery) == "made"
        go_back(location)
        gallery.store.forget(kind_of("made"))
    with fail_on_call(type(gallery.store), "change", 4):  # With only the old vectors left to drop.
        opened(location, NEXT)
    with opened(location, None) as gallery:
        assert (answers_by(gallery), len(gallery)) == ("next", 150)


@pytest.mark.parametrize(("step", "call"), [("fill", 2), ("forget", 1)])
def test_an_erasure_reaches_the_vectors_of_both_models(tmp_path, fail_on_call, step, call):
    with opened(tmp_path) as gallery:
        add(gallery, UPLOADS)
        first = gallery.store.state().answering
        with fail_on_call(type(gallery.store), step, call):
            reembed(tmp_path, NEXT)
        traces = [first.pack(MadeModel(bundle).see([b"image 1."]))[0, :20].tobytes() for bundle in (FIRST, NEXT)]
        assert all(trace in folder_bytes(tmp_path) for trace in traces)
        erase_one(gallery, "1", "test")
        assert not any(trace in folder_bytes(tmp_path) for trace in traces)


def test_a_second_command_does_not_sweep_away_the_space_that_the_first_is_making(tmp_path, monkeypatch):
    with opened(tmp_path) as gallery, closing(open_store(str(tmp_path))) as second, ThreadPoolExecutor(1) as pool:
        add(gallery, UPLOADS)
        make_room, sweeps = SqliteStore._make_room, []

        def making(store, space):
            make_room(store, space)
            sweeps.append(pool.submit(second.sweep))
            time.sleep(0.2)

        monkeypatch.setattr(SqliteStore, "_make_room", making)
        reembed(tmp_path, NEXT)
        assert (sweeps[0].result(), answers_by(gallery)) == (None, "next")


def test_a_server_follows_the_command_and_then_needs_no_model(tmp_path, tiny, shipped, fusereid):
    crops, folder = [drawn_jpeg(person, 0) for person in range(20)], tmp_path / "gallery"
    with Server(folder) as server:
        stored = post(server.http, "/gallery", *crops, camera_id="c").json()["items"]
        assert "All 20 crops" in fusereid("reembed", "--gallery", folder, "--model", tiny.folder).stdout
        assert post(server.http, "/query", crops[3]).json()["model"] == tiny.manifest.fingerprint
    with Server(folder) as server:
        best = post(server.http, "/query", crops[3], rerank=False).json()
        assert (best["model"], best["results"][0]["id"]) == (tiny.manifest.fingerprint, stored[3]["id"])
        assert shipped.manifest.fingerprint in fusereid("reembed", "--gallery", folder, "--back").stdout
        assert post(server.http, "/query", crops[3]).json()["model"] == shipped.manifest.fingerprint
        assert all_records(server.http) == stored


def test_the_model_changes_under_load_and_kills_with_no_failed_request(tmp_path, tiny, shipped):
    result = model_change.run(str(tmp_path), [tiny.folder, shipped.folder], clients=4, kills=1)
    assert min(result.counts[name] for name in ("added", "erased", "labelled", "queries")) > 0
    assert result.models == {tiny.manifest.fingerprint, shipped.manifest.fingerprint}
