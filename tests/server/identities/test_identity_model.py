"""Identities and corrections through any sequence of operations, and among several servers."""

import random
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from fusereid.schemas import Choice, Filter, Labelling
from fusereid_server.faults import Contradiction, Invalid
from fusereid_server.gallery import records, reembedding
from fusereid_server.gallery.adding import Upload, add
from fusereid_server.gallery.erasing import erase, erase_one
from fusereid_server.gallery.migrating import migrate
from fusereid_server.identities import correcting, journeys, ledger, turns
from fusereid_server.storage.sqlite import folder
from fusereid_server.storage.sqlite.backup import copy_gallery
from made_gallery import made_bundle, opened, reembed, showing
from made_site import START, WIDTH, features_of, partition, stay, walks

BUNDLE = made_bundle("made", WIDTH)
seeds = st.integers(0, 2**32 - 1)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(reembedding, "CHANGE_OVER_SECONDS", 0)
    monkeypatch.setattr(folder, "RESERVED_BYTES", 0)


def upload(gallery, shots, seed=0):
    times = (datetime.fromtimestamp(START + shot.time, UTC) for shot in shots)
    images = showing(features_of(shots, seed=seed))
    uploads = [
        Upload(image, f"c{shot.camera}", time, str(shot.track) if shot.track else None)
        for shot, image, time in zip(shots, images, times, strict=True)
    ]
    return [record.id for record in add(gallery, uploads)]


def linked(gallery):
    return {record.id: record for record in records.page(gallery, Filter(), 0, 10**5).items}


class Machine(RuleBasedStateMachine):
    def __init__(self, url):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.location, self.url, self.moves = url or f"{self.scratch.name}/0", url, 0
        self.gallery = opened(self.location, BUNDLE).thing
        self.said = {}
        """For two crops, whether the latest correction that named both made them one person."""

    def teardown(self):
        erase(self.gallery, Filter(), "test")
        self.gallery.linking.settle()
        assert not ledger.read_corrections(self.gallery.store)
        assert not ledger.read_contents(self.gallery.store).pages
        reembed(self.location, BUNDLE)
        self.gallery.close()
        self.scratch.cleanup()

    @initialize(seed=seeds)
    def fill(self, seed):
        self.add(seed)

    @rule(seed=seeds)
    def add(self, seed):
        source = random.Random(seed)
        stays = (
            stay(source.randrange(5), source.randrange(2), source.uniform(0, 200), source.randint(1, 4), track=track)
            for track in source.choices(range(4), k=6)
        )
        upload(self.gallery, [shot for each in stays for shot in each], seed)

    @rule(seed=seeds, how=st.sampled_from(["merge", "split", "reject"]))
    def correct(self, seed, how):
        crops, source = linked(self.gallery), random.Random(seed)
        if not crops:
            return
        identity = source.choice(list(crops.values())).identity_id
        own = {name for name, crop in crops.items() if crop.identity_id == identity}
        chosen = {source.choice([name for name in crops if how != "split" or name in own]) for _ in range(2)}
        try:
            getattr(correcting, how)(self.gallery.linking, identity, Choice(crops=list(chosen)))
        except Contradiction, Invalid:
            return
        if how != "merge":
            # What was joined to both sides can now be with one only.
            self.said = {pair: same for pair, same in self.said.items() if not (same and pair & chosen)}
            self.said |= {frozenset((a, b)): False for a in chosen for b in own - chosen}
        else:
            chosen = {
                name for name, crop in crops.items() if crop.sighting_id in {crops[c].sighting_id for c in chosen}
            }
            self.said = {pair: same for pair, same in self.said.items() if not (same and len(pair & chosen) == 1)}
        joined = {"merge": own | chosen, "split": chosen, "reject": set()}[how]
        self.said |= {frozenset((a, b)): True for a in joined for b in joined if a != b}

    @rule(seed=seeds, person=st.sampled_from(["x", "y", None]))
    def erase_one_and_label_another(self, seed, person):
        if len(crops := linked(self.gallery)) > 1:
            erased, labelled = random.Random(seed).sample(list(crops), 2)
            erase_one(self.gallery, erased, "test")
            records.label(self.gallery, labelled, Labelling(person_id=person))

    @rule()
    def change_the_model(self):
        first = self.gallery.store.state().answering.fingerprint == "made"
        reembed(self.location, made_bundle("other", WIDTH) if first else BUNDLE)
        self.gallery.keep_up()
        self.gallery.linking.keep_up()

    @rule(how=st.sampled_from(["restart", "backup", "migrate"]))
    def reopen(self, how):
        before = linked(self.gallery)
        self.gallery.close()
        if how != "restart" and not self.url:
            self.moves += 1
            old, self.location = self.location, f"{self.scratch.name}/{self.moves}"
            copy_gallery(Path(old), Path(self.location)) if how == "backup" else migrate(old, self.location)
        self.gallery = opened(self.location, None).thing
        assert linked(self.gallery) == before

    @invariant()
    def the_links_keep_every_promise(self):
        crops, linking = linked(self.gallery), self.gallery.linking
        assert linking.pending() == 0
        listed = journeys.identities(linking, Filter(), 0, None, strays=True).items
        assert sum(each.crops for each in listed) == len(crops)
        labels = {
            each.id: {c.person_id for c in crops.values() if c.identity_id == each.id} - {None} for each in listed
        }
        assert all(
            each == {identity.person_id} - {None} for identity, each in zip(listed, labels.values(), strict=True)
        )
        homes = {(crop.sighting_id, crop.identity_id, crop.camera_id) for crop in crops.values()}
        assert len(homes) == len({sighting for sighting, *_ in homes})
        for pair, same in self.said.items():
            if pair <= crops.keys():
                first, second = (crops[name].identity_id for name in pair)
                # Labels that were given since can part what was merged.
                assert (first == second) == same or (same and (labels[first] or labels[second]))


def test_identities_keep_their_promises_in_a_folder():
    run_state_machine_as_test(
        lambda: Machine(None), settings=settings(max_examples=25, stateful_step_count=15, phases=["generate"])
    )


def test_identities_keep_their_promises_in_redis(node):
    quick = settings(max_examples=6, stateful_step_count=15, phases=["generate"])
    run_state_machine_as_test(lambda: Machine(f"{node.url}?buckets=3&scrub=false"), settings=quick)


@contextmanager
def kept_up(gallery):
    """As in a server, the beat has a thread of its own, so that a slow round does not pass for a death."""

    def repeat(work):
        while not stopping.wait(0.05):
            work()

    stopping, linking = threading.Event(), gallery.linking
    threads = [threading.Thread(target=repeat, args=[work]) for work in (linking.keep_up, linking.beat)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join()


def caught_up(gallery):
    deadline = time.monotonic() + 20
    while gallery.linking.pending():
        assert time.monotonic() < deadline
        gallery.linking.keep_up()
        time.sleep(0.02)
    return linked(gallery)


def test_one_server_links_the_other_follows_and_then_takes_over(node, monkeypatch):
    for name, seconds in (("BEAT_SECONDS", 0.1), ("DEAD_SECONDS", 1.5)):
        monkeypatch.setattr(turns, name, seconds)
    url, shots = f"{node.url}?buckets=3&scrub=false", walks(70)
    with opened(url, BUNDLE) as first, opened(url, BUNDLE) as second:
        assert first.linking.beat()
        with kept_up(first):
            ids = upload(second, shots)
            crops = caught_up(second)
            assert not second.linking.beat()
            assert partition([crops[name].identity_id for name in ids]) == partition([shot.who for shot in shots])
            one, other = crops[ids[0]].identity_id, crops[ids[-1]].identity_id
            merged = correcting.merge(second.linking, one, Choice(identities=[other]))
            assert journeys.journey(second.linking, second.searcher().space, merged).crops == 18
            erase_one(first, ids[20], "test")
            assert caught_up(first) == (before := caught_up(second))
            assert (
                journeys.identities(second.linking, Filter(identity_id=before[ids[21]].identity_id), 0, 1)
                .items[0]
                .crops
                == 8
            )
        # The first now does nothing, as if it had been killed.
        later = upload(second, stay(5, 1, 9000, 3) + stay(500, 1, 9900, 3), seed=1)
        after = caught_up(second)
        assert after.items() >= before.items()
        assert after[later[0]].identity_id == before[ids[45]].identity_id
        assert after[later[-1]].identity_id not in {crop.identity_id for crop in before.values()}


def test_a_crop_that_appears_after_others_with_higher_rows_is_linked(node, monkeypatch):
    with opened(f"{node.url}?buckets=3&scrub=false", BUNDLE) as gallery:
        ids, page = upload(gallery, stay(1, 1, 0, 5)), gallery.store.page
        with monkeypatch.context() as patch:
            patch.setattr(gallery.store, "page", lambda *given: (np.delete(page(*given)[0], 2), 0))
            gallery.linking.keep_up()
        assert len(gallery.linking.roll) == 4
        ids += upload(gallery, stay(1, 1, 3, 1), seed=1)
        assert len({crop.sighting_id for crop in caught_up(gallery).values()} - {None}) == 1
        assert len(gallery.linking.roll) == 6
