"""The gallery against a brute-force model, through any sequence of operations."""

import itertools
import random
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from fusereid.model.features import Features
from fusereid.schemas import Filter, Labelling, QueryOptions
from fusereid.search.ranking import rank
from fusereid.search.site import SHORTLIST
from fusereid_server.gallery.crops import Upload
from fusereid_server.gallery.embedded import index
from fusereid_server.gallery.embedded.gallery import EmbeddedGallery
from fusereid_server.gallery.redis import shortlist as redis_shortlist
from fusereid_server.gallery.redis.gallery import RedisGallery
from fusereid_server.gallery.selection import CROPS_PER_GROUP
from made_features import MANIFEST, made_features

START = 1_700_000_000
CAMERAS, LABELS = ["a", "b", "c", "rare"], ["x", "y", "z"]
seeds = st.integers(0, 2**32 - 1)
filters = st.fixed_dictionaries(
    {},
    optional={
        "cameras": st.lists(st.sampled_from(CAMERAS), min_size=1, max_size=3),
        "exclude_cameras": st.lists(st.sampled_from(CAMERAS), min_size=1, max_size=1),
        "since": st.integers(START, START + 50),
        "until": st.integers(START + 50, START + 100),
    },
) | st.sampled_from([{}, {"person_id": "x"}, {"track_id": "y", "cameras": ["a"]}])


def inside(record, wanted):
    return (
        record.camera_id in wanted.get("cameras", CAMERAS)
        and record.camera_id not in wanted.get("exclude_cameras", [])
        and wanted.get("since", 0) <= record.captured_at.timestamp() <= wanted.get("until", np.inf)
        and all(getattr(record, name) == wanted[name] for name in ("person_id", "track_id") if name in wanted)
    )


def first_of_each_group(records, by, most):
    seen = []
    for record in records:
        label = {"track": record.track_id and (record.camera_id, record.track_id), "person": record.person_id}.get(by)
        if label is None or seen.count(label) < most:
            seen.append(label)
            yield record


class Machine(RuleBasedStateMachine):
    def __init__(self, open_in, kinds):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.open = lambda: open_in(Path(self.scratch.name))
        self.gallery, self.kinds = self.open(), kinds
        self.records, self.features = {}, {}

    def teardown(self):
        self.gallery.erase(Filter())
        self.gallery.close()
        self.scratch.cleanup()

    @initialize(seed=seeds)
    def fill(self, seed):
        self.add(300, seed)
        self.rebuild()

    @rule(count=st.integers(1, 150), seed=seeds)
    def add(self, count, seed):
        source, features = random.Random(seed), made_features(count, [seed, len(self.features)])
        uploads = [
            Upload(
                b"image",
                source.choices(CAMERAS, (50, 30, 19, 1))[0],
                datetime.fromtimestamp(START + source.randint(0, 100), UTC),
                *source.choices([*LABELS, None], k=2),
            )
            for _ in range(count)
        ]
        for row, record in enumerate(self.gallery.add(uploads, features)):
            self.records[record.id], self.features[record.id] = record, features[row : row + 1].as_stored()

    @rule(wanted=filters)
    def erase(self, wanted):
        doomed = [record.id for record in self.records.values() if inside(record, wanted)]
        assert self.gallery.erase(Filter(**wanted)) == len(doomed)
        for crop_id in doomed:
            del self.records[crop_id]

    @rule(seed=seeds, person=st.sampled_from([*LABELS, None]))
    def erase_one_and_label_another(self, seed, person):
        if len(self.records) > 1:
            erased, labelled = random.Random(seed).sample(list(self.records), 2)
            self.gallery.erase_one(self.records.pop(erased).id)
            self.gallery.relabel(labelled, Labelling(person_id=person))
            self.records[labelled] = self.records[labelled].model_copy(update={"person_id": person})

    @rule()
    def restart(self):
        self.gallery.close()
        self.gallery = self.open()

    @rule()
    def rebuild(self):
        if isinstance(self.gallery, EmbeddedGallery):
            self.gallery.shortlister.rebuild()

    @rule(wanted=filters)
    def list_records(self, wanted):
        expected = [record for record in self.records.values() if inside(record, wanted)]
        page = self.gallery.page(Filter(**wanted), 0, 50)
        assert (page.items, page.total) == (expected[:50], len(expected))

    @rule(
        wanted=filters,
        seed=seeds,
        top_k=st.sampled_from([1, 10, 200]),
        rerank=st.booleans(),
        by=st.sampled_from([None, None, "track", "person"]),
    )
    def query(self, wanted, seed, top_k, rerank, by):
        crop = made_features(1, seed)
        site = self.gallery.site()
        query = site.ask(crop)
        candidates = [record for record in self.records.values() if inside(record, wanted)]
        candidates.sort(key=lambda record: -self.features[record.id].embeddings[0] @ query.probe)
        count = max(SHORTLIST, top_k * (CROPS_PER_GROUP if by else 1))
        shortlist = list(itertools.islice(first_of_each_group(candidates, by, CROPS_PER_GROUP), count))
        found = self.gallery.query(crop, QueryOptions(top_k=top_k, rerank=rerank, group_by=by, **wanted))
        expected = []
        if shortlist:
            features = Features.join([self.features[record.id] for record in shortlist])
            order = rank(query.features, site.corrected(features), MANIFEST.aligned_weight * rerank).order
            expected = list(first_of_each_group([shortlist[place] for place in order], by, 1))[:top_k]
        assert [match.id for match in found] == [record.id for record in expected]
        self.kinds.add(self.gallery.index_in_use()[0])

    @invariant()
    def agrees_on_the_count_and_an_open_query(self):
        assert len(self.gallery) == len(self.records)
        self.query({}, len(self.records), 10, True, None)


@pytest.mark.parametrize(("kind", "exact_up_to"), [("exact", 10**6), ("ivf", 0)])
def test_the_gallery_agrees_with_brute_force(kind, exact_up_to, monkeypatch):
    # Random 32-d vectors have no structure to compress, so they get finer codes than real ones need.
    monkeypatch.setattr(index, "DIMENSIONS_PER_CODE", 1)
    monkeypatch.setattr(index.CompressedIndex, "slack", 30)
    kinds = set()
    run_state_machine_as_test(
        lambda: Machine(lambda folder: EmbeddedGallery(folder, MANIFEST, exact_up_to=exact_up_to), kinds),
        settings=settings(max_examples=30, stateful_step_count=25),
    )
    assert kind in kinds


@pytest.mark.parametrize("exact_per_bucket", [10**6, 0], ids=["scans", "graphs and indexes"])
def test_the_gallery_in_redis_agrees_with_brute_force(node, exact_per_bucket, monkeypatch):
    monkeypatch.setattr(redis_shortlist, "EXACT_PER_BUCKET", exact_per_bucket)
    monkeypatch.setattr(redis_shortlist, "NARROW", 60)
    kinds = set()
    run_state_machine_as_test(
        lambda: Machine(lambda _: RedisGallery(f"{node.url}?buckets=5", MANIFEST), kinds),
        settings=settings(max_examples=12, stateful_step_count=20, phases=["generate"]),
    )
    assert kinds == {"redis"}
    assert all(key.endswith(":state") for key in node.client.keys("*"))
