"""What `Store` promises, asked of both back ends."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from fusereid.schemas import Record
from fusereid.search.candidates import Probe
from fusereid.times import moment
from fusereid_server.faults import Changed
from fusereid_server.storage.crops import Batch, Stored, bare, camera_key, headers_of, id_hash, label_key
from fusereid_server.storage.index.shortlist import Indexing
from fusereid_server.storage.locations import open_store
from fusereid_server.storage.selection import Among, Between
from fusereid_server.storage.state import Space, State
from fusereid_server.storage.store import MARKS, Vectors
from made_features import MANIFEST, made_features

SPACE = Space.of(MANIFEST)
START = 1_700_000_000
FEATURES = made_features(40, 0)
CODES = SPACE.pack(FEATURES)
CROPS = [
    Stored(
        0, START + 100 + n, Record(id=str(n), camera_id=f"c{n % 4}", captured_at=moment(START + n)), b"d", b"i%d" % n
    )
    for n in range(40)
]


@pytest.fixture
def store(location):
    with closing(open_store(location, Indexing(), create=True)) as store:
        assert store.state() is None
        store.change(State(answering=SPACE))
        store.prepare(SPACE)
        assert store.add(Batch(0, CROPS[:30], {SPACE: CODES[:30]}, [(b"m%d" % n, b"s%d" % n) for n in range(30)]))
        yield store


def at(vector):
    return Probe(vector, vector)


def find(store, *numbers):
    return np.sort(store.find([id_hash(str(number)) for number in numbers]), order="row")


def rows(store, *wanted):
    return sorted(np.concatenate(list(store.scan(wanted)))["row"].tolist())


def with_second_space(store):
    state = store.state()
    space = state.new_space(SPACE.model_copy(update={"fingerprint": "next"}))
    store.change(state := state.then(other=space))
    return state, space


def test_crops_are_numbered_in_order_and_read_back_whole(store):
    headers = find(store, 3, 7, 99)
    expected = [replace(CROPS[3], row=4), replace(CROPS[7], row=8)]
    assert store.crops(headers) == {crop.row: crop for crop in expected}
    assert store.records(headers) == {crop.row: crop.record for crop in expected}
    assert bare(headers).tolist() == headers_of(expected).tolist()
    assert store.census().crops == 30


def test_a_batch_with_a_taken_id_stores_nothing(store):
    assert not store.add(Batch(0, CROPS[29:], {SPACE: CODES[29:]}, [(b"new%d" % n, b"s") for n in range(11)]))
    assert (len(rows(store)), list(store.notes(MARKS, [b"new1"]))) == (30, [])


def test_crops_keep_rows_of_their_own_and_later_ones_follow(store):
    store.add(Batch(0, [replace(CROPS[30], row=500)], {SPACE: CODES[30:31]}))
    store.remove(find(store, 30))
    store.add(Batch(0, CROPS[31:32], {SPACE: CODES[31:32]}))
    assert find(store, 31)["row"].tolist() == [501]


def test_selections_pages_samples_and_cameras(store):
    first, others = Among("camera", [camera_key("c0")]), Among("camera", [camera_key("c0")], inverted=True)
    assert rows(store, first, Between("captured_at", START + 4, START + 12)) == [5, 9, 13]
    assert rows(store, others, Between("added_at", high=START + 104)) == [2, 3, 4]
    assert rows(store, Among("person", [label_key("nobody")])) == []
    for wanted, expected in (([first], ([9, 13], 8)), ([], ([6, 7], 30))):
        headers, total = store.page(wanted, 5, 2)
        assert (headers["row"].tolist(), total) == expected
    assert store.sample(100)["row"].tolist() == list(range(1, 31))
    assert 8 <= len(store.sample(9)) <= 10
    headers, *columns = store.cameras()
    spans = dict(zip(headers["camera"].tolist(), zip(*columns, strict=True), strict=True))
    assert (len(spans), spans[camera_key("c3")]) == (4, (7, START + 3, START + 27))


def test_a_removed_crop_is_left_out_of_everything_but_the_marks(store):
    stale, before = find(store, 3, 4), store.census().changes
    assert (store.remove(stale[:1]), store.remove(stale[:1]), store.purge()) == (1, 0, True)
    store.add(Batch(0, CROPS[30:31], {SPACE: CODES[30:31]}))  # In a folder, it takes the freed slot.
    assert list(store.crops(stale)) == list(store.records(stale)) == [5]
    assert store.vectors(SPACE, stale).headers["row"].tolist() == [5]
    assert store.remove(stale[:1]) == 0
    assert 4 not in store.nearest(SPACE, at(FEATURES.embeddings[3]), 100, [], None).headers["row"]
    assert store.census() == (30, before + 2)
    assert list(store.notes(MARKS, [b"m3", b"unknown"])) == [(b"m3", b"s3")]


def test_relabelling_needs_the_header_that_was_read(store):
    headers = find(store, 3)
    (crop,) = store.crops(headers).values()
    labelled = [replace(crop, record=crop.record.model_copy(update={"person_id": name}), digest=b"e") for name in "pq"]
    assert [store.relabel(headers, [each]).tolist() for each in labelled] == [[True], [False]]
    assert list(store.crops(headers).values()) == labelled[:1]
    found = store.nearest(SPACE, at(FEATURES.embeddings[0]), 5, [Among("person", [label_key("p")])], None)
    assert (found.headers["row"].tolist(), found.codes.tolist()) == ([4], CODES[3:4].tolist())


def test_the_nearest_are_those_of_a_full_scan(store):
    probe = FEATURES.embeddings[35]
    expected = np.argsort(-SPACE.unpack(CODES[:30]).embeddings @ probe)[:5] + 1
    assert set(store.nearest(SPACE, at(probe), 5, [], None).headers["row"]) == set(expected)


def test_notes_of_any_kind(store):
    store.note("kind", [(b"a", b"1"), (b"\0b", bytes(2**20))])
    store.note("kind", [(b"a", b"2")])
    assert dict(store.notes("kind")) == {b"a": b"2", b"\0b": bytes(2**20)}
    store.forget("kind", [b"\0b"])
    store.forget("kind", [])
    assert (list(store.notes("kind")), list(store.notes("kind", []))) == ([(b"a", b"2")], [])
    store.forget("kind")
    assert (list(store.notes("kind")), len(dict(store.notes(MARKS)))) == ([], 30)


def test_only_one_change_follows_a_state_and_older_writes_are_refused(store, location):
    before = store.state()
    with closing(open_store(location)) as other:
        state, _ = with_second_space(other)
    with pytest.raises(Changed):
        store.change(before.then(past=("else",)))
    with pytest.raises(Changed):
        store.add(Batch(0, CROPS[30:], {SPACE: CODES[30:]}))
    assert (store.state(), len(rows(store))) == (state, 30)


def test_two_spaces_stand_side_by_side_until_one_is_dropped(store):
    state, space = with_second_space(store)
    store.add(Batch(1, CROPS[30:], {SPACE: CODES[30:], space: -CODES[30:]}))
    assert store.vectors(space, find(store, 3, 35)).headers["row"].tolist() == [find(store, 35)["row"][0]]
    headers = find(store, *range(30))
    store.remove(headers[:1])
    store.fill(space, Vectors(headers, -CODES[:30]))
    store.prepare(space)
    for each, sign in ((SPACE, 1), (space, -1)):
        assert store.nearest(each, at(sign * FEATURES.embeddings[7]), 1, [], None).codes.tolist() == [
            list(sign * CODES[7])
        ]
        assert len(store.nearest(each, at(FEATURES.embeddings[0]), 100, [], None).headers) == 39

    store.change(state.then(answering=space, other=None))
    store.sweep()
    for refused in (
        lambda: store.nearest(SPACE, at(FEATURES.embeddings[0]), 1, [], None),
        lambda: store.vectors(SPACE, headers),
        lambda: store.fill(SPACE, Vectors(headers, CODES[:30])),
    ):
        with pytest.raises(Changed):
            refused()
    assert len(store.vectors(space, headers).headers) == 29
