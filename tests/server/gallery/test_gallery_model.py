"""The gallery against a brute-force model, through any sequence of operations. Linking has a model of its own."""

import itertools
import random
import tempfile
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from fusereid.model.features import Features
from fusereid.schemas import Filter, Labelling, Record
from fusereid.search.ranking import rank
from fusereid.search.site import SHORTLIST
from fusereid_server.gallery import records, reembedding
from fusereid_server.gallery.adding import Upload, add
from fusereid_server.gallery.erasing import erase, erase_one
from fusereid_server.storage.index import faiss_indexes as index
from fusereid_server.storage.redis import shortlist as redis_shortlist
from fusereid_server.storage.selection import CROPS_PER_GROUP
from fusereid_server.storage.sqlite import folder
from made_features import MANIFEST
from made_gallery import found, made_bundle, opened, rebuild, reembed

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


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(reembedding, "CHANGE_OVER_SECONDS", 0)
    monkeypatch.setattr(folder, "RESERVED_BYTES", 0)


class Machine(RuleBasedStateMachine):
    def __init__(self, location, kinds, **options):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.location = location or self.scratch.name
        self.open = lambda: opened(self.location, linking=False, **options).thing
        self.gallery, self.kinds = self.open(), kinds
        self.records, self.images, self.features = {}, {}, {}

    def teardown(self):
        erase(self.gallery, Filter(), "test")
        reembed(self.location, made_bundle())
        self.gallery.close()
        self.scratch.cleanup()

    @initialize(seed=seeds)
    def fill(self, seed):
        self.add(300, seed)
        self.rebuild()

    @rule(count=st.integers(1, 150), seed=seeds)
    def add(self, count, seed):
        source = random.Random(f"{seed} {len(self.images)}")
        uploads = [
            Upload(
                source.randbytes(8),
                source.choices(CAMERAS, (50, 30, 19, 1))[0],
                datetime.fromtimestamp(START + source.randint(0, 100), UTC),
                *source.choices([*LABELS, None], k=2),
            )
            for _ in range(count)
        ]
        for upload, record in zip(uploads, add(self.gallery, uploads), strict=True):
            self.records[record.id], self.images[record.id] = record, upload.image

    def stored(self, record):
        model = self.gallery.searcher().model
        if (key := (model.manifest.fingerprint, record.id)) not in self.features:
            self.features[key] = model.see([self.images[record.id]]).as_stored()
        return self.features[key]

    @rule()
    def change_the_model(self):
        first = self.gallery.store.state().answering.fingerprint == MANIFEST.fingerprint
        reembed(self.location, made_bundle("other") if first else made_bundle())
        self.gallery.keep_up()

    @rule(wanted=filters)
    def erase(self, wanted):
        doomed = [record.id for record in self.records.values() if inside(record, wanted)]
        assert erase(self.gallery, Filter(**wanted), "test") == len(doomed)
        for crop_id in doomed:
            del self.records[crop_id]

    @rule(seed=seeds, person=st.sampled_from([*LABELS, None]))
    def erase_one_and_label_another(self, seed, person):
        if len(self.records) > 1:
            erased, labelled = random.Random(seed).sample(list(self.records), 2)
            erase_one(self.gallery, self.records.pop(erased).id, "test")
            records.label(self.gallery, labelled, Labelling(person_id=person))
            self.records[labelled] = self.records[labelled].model_copy(update={"person_id": person})

    @rule()
    def restart(self):
        self.gallery.close()
        self.gallery = self.open()

    @rule()
    def rebuild(self):
        rebuild(self.gallery)

    @rule(wanted=filters)
    def list_records(self, wanted):
        expected = [record for record in self.records.values() if inside(record, wanted)]
        page = records.page(self.gallery, Filter(**wanted), 0, 50)
        assert ([Record(**vars(each)) for each in page.items], page.total) == (expected[:50], len(expected))

    @rule(
        wanted=filters,
        seed=seeds,
        top_k=st.sampled_from([1, 10, 200]),
        rerank=st.booleans(),
        by=st.sampled_from([None, None, "track", "person"]),
    )
    def query(self, wanted, seed, top_k, rerank, by):
        searcher, image = self.gallery.searcher(), b"%d" % seed
        site = searcher.site()
        query = site.ask(searcher.model.see([image]))
        candidates = [record for record in self.records.values() if inside(record, wanted)]
        candidates.sort(key=lambda record: -self.stored(record).embeddings[0] @ query.probe.vector)
        count = max(SHORTLIST, top_k * (CROPS_PER_GROUP if by else 1))
        shortlist = list(itertools.islice(first_of_each_group(candidates, by, CROPS_PER_GROUP), count))
        matches = found(self.gallery, image, top_k=top_k, rerank=rerank, group_by=by, **wanted)
        expected = []
        if shortlist:
            features = Features.join([self.stored(record) for record in shortlist])
            order = rank(query.features, site.corrected(features), MANIFEST.aligned_weight * rerank).order
            expected = list(first_of_each_group([shortlist[place] for place in order], by, 1))[:top_k]
        assert matches == [record.id for record in expected]
        self.kinds.add(self.gallery.store.index_in_use(searcher.space)[0])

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
        lambda: Machine(None, kinds, exact_up_to=exact_up_to),
        settings=settings(max_examples=30, stateful_step_count=25),
    )
    assert kind in kinds


@pytest.mark.parametrize("option", ["", "&graph=true"], ids=["scans", "graphs"])
def test_the_gallery_in_redis_agrees_with_brute_force(node, option, monkeypatch):
    monkeypatch.setattr(redis_shortlist, "READING_COST", 30)  # Or galleries this small would often be read whole.
    kinds = set()
    run_state_machine_as_test(
        lambda: Machine(f"{node.url}?buckets=5&scrub=false{option}", kinds),
        settings=settings(max_examples=12, stateful_step_count=20, phases=["generate"]),
    )
    assert kinds == {"redis"}
    assert all(key.endswith(":state") or ":notes:model:" in key for key in node.client.keys("*"))
