import time
import unicodedata
from dataclasses import replace

import pytest

from fusereid.schemas import Filter, Labelling
from fusereid.times import moment
from fusereid_server.faults import TooOld
from fusereid_server.gallery import records
from fusereid_server.gallery.adding import Upload, add, add_once
from fusereid_server.gallery.erasing import erase, expire
from fusereid_server.storage.store import MARKS
from made_gallery import ids, listed, opened

FILES = [Upload(b"picture %d" % n, "door") for n in range(4)]
DAY = 86400


def test_a_repeat_is_not_embedded_again(gallery):
    named = [Upload(b"other %d" % n, "door", id=str(n)) for n in range(3)]
    add(gallery, named[:2])
    add(gallery, named)
    assert add_once(gallery, FILES[:2]) == ["added"] * 2
    assert add_once(gallery, [*FILES[:3], FILES[2]]) == ["present", "present", "added", "repeated"]
    assert gallery.searcher().model.embedded == len(gallery) == 6


def test_a_picture_under_new_labels_is_no_twin_and_an_erasure_by_them_finds_it(gallery):
    add(gallery, FILES[:2])  # Under random ids, as a camera sends them.
    add_once(gallery, FILES[2:])
    before = listed(gallery)
    labelled = [replace(upload, camera_id="gate", person_id="ann") for upload in FILES]
    assert add_once(gallery, labelled) == ["updated"] * 4
    assert listed(gallery) == [each.model_copy(update={"camera_id": "gate", "person_id": "ann"}) for each in before]
    assert erase(gallery, Filter(person_id="ann"), "test") == 4
    assert len(gallery) == 0


def test_indexing_again_does_not_undo_a_correction(gallery):
    add_once(gallery, [wrong := replace(FILES[0], person_id="wrong")])
    records.label(gallery, *ids(gallery), Labelling(person_id="right"))
    assert add_once(gallery, [wrong]) + add_once(gallery, FILES[:1]) == ["present"] * 2
    assert len(ids(gallery, person_id="right")) == 1


def test_what_was_erased_stays_erased_until_everything_is(location):
    with opened(location) as gallery:
        add(gallery, [replace(FILES[0], person_id="ann", id="a")])
        add_once(gallery, [replace(FILES[1], person_id="ann"), FILES[2]])
        erase(gallery, Filter(person_id="ann"), "test")
        add(gallery, [Upload(b"someone else", "door", id="a")])
    with opened(location) as gallery:
        assert add_once(gallery, FILES) == ["erased", "erased", "present", "added"]
        assert erase(gallery, Filter(), "test") == 3
        assert list(gallery.store.notes(MARKS)) == []
        assert add_once(gallery, FILES) == ["added"] * 4


def test_erasing_everything_leaves_a_mark_on_each_crop_that_outlives_it(gallery, fail_on_call, monkeypatch):
    add(gallery, FILES[:1])
    with fail_on_call(gallery.store, "remove"):
        erase(gallery, Filter(), "test")
    assert add_once(gallery, FILES[:1]) == ["present"]
    forget = gallery.store.forget
    monkeypatch.setattr(gallery.store, "forget", lambda kind: (add(gallery, FILES[1:2]), forget(kind)))
    erase(gallery, Filter(), "test")
    assert add_once(gallery, FILES[:2]) == ["added", "present"]


def test_twins_from_before_an_upgrade_all_take_the_person(location):
    with opened(location) as gallery:
        add(gallery, [FILES[0], replace(FILES[0], camera_id="gate")])
        gallery.store.change(gallery.store.state().then(upgraded=False))
    with opened(location) as gallery:
        assert add_once(gallery, [replace(FILES[0], person_id="ann")]) == ["updated"]
        assert [record.camera_id for record in listed(gallery, person_id="ann")] == ["door", "gate"]


def test_two_galleries_keep_different_marks_of_one_picture(tmp_path):
    marks = []
    for name in "ab":
        with opened(tmp_path / name) as gallery:
            add_once(gallery, FILES[:1])
            marks += [half for note in gallery.store.notes(MARKS) for half in note]
    assert len(set(marks)) == 4


def test_expired_crops_do_not_return(location, monkeypatch):
    with opened(location, retention_days=2) as gallery:
        add_once(gallery, FILES[:2])
        add(gallery, FILES[2:])
        monkeypatch.setattr(gallery, "kept_since", time.time)
        assert expire(gallery) == 4
        assert add_once(gallery, FILES) == ["erased"] * 4


def test_footage_older_than_the_retention_period_is_refused(location):
    new, old = (replace(FILES[days], captured_at=moment(time.time() - days * DAY)) for days in (1, 3))
    with opened(location, retention_days=2) as gallery:
        with pytest.raises(TooOld, match="image 1: it is older than the 2 days"):
            add(gallery, [new, old])
        assert len(gallery) == 0
        assert add_once(gallery, [new, old]) == ["added", "too_old"]


def test_retention_goes_by_capture_and_by_arrival(gallery, monkeypatch):
    now = time.time()
    add(
        gallery,
        [Upload(b"x", "c", moment(at), id=name) for name, at in {"old": now - 100, "future": now + DAY}.items()],
    )
    between = time.time()
    add(gallery, [Upload(b"x", "c", id="new")])
    for since, left in ((now - 50, ["future", "new"]), (between, ["new"])):
        monkeypatch.setattr(gallery, "kept_since", lambda since=since: since)
        assert (expire(gallery), ids(gallery)) == (1, left)


def test_a_label_is_found_however_its_accents_were_typed(gallery):
    stored, typed = (unicodedata.normalize(form, "Zoë") for form in ("NFD", "NFC"))
    add(gallery, [Upload(b"x", stored, person_id=stored, track_id=stored)])
    assert erase(gallery, Filter(person_id=typed, track_id=typed, cameras=[typed]), "test") == 1
