"""Large galleries for the benchmarks, kept in a work folder so that each is made once.

Each is Market-1501's gallery among distractors, or the start of it. Each distractor person is the mean of a person in
Market's training split, with a random sign on each principal axis so that it is nobody real. They pass five of 20
cameras, a minute apart, and leave a track of 20 crops in each, which add real within-person differences. Every crop is
stored with some real crop's bytes.
"""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np

from fusereid.datasets.folders import GALLERY, TRAIN, find_crops, find_split
from fusereid.machine.files import new_folder
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from fusereid.model.features import Features, unit
from fusereid.schemas import QueryOptions
from fusereid.search.legibility import ORDINARY, Legibility
from fusereid.times import moment
from fusereid_server.audit import Audit
from fusereid_server.embedding.model import Model, Picture
from fusereid_server.gallery.adding import Upload
from fusereid_server.gallery.gallery import Gallery
from fusereid_server.storage.crops import Batch, id_hash
from fusereid_server.storage.index.shortlist import EXACT_UP_TO, Indexing
from fusereid_server.storage.locations import open_store
from fusereid_server.storage.state import Space, State
from fusereid_training.evaluation.metrics import Labels

CROPS_PER_TRACK, CROPS_PER_PERSON, CAMERAS = 20, 100, 20
START = 1_772_366_400
FILTERS = {"0.1%": {"track_id": "7"}, "5%": {"cameras": ["c7"]}, "50%": {"cameras": [f"c{n}" for n in range(10, 20)]}}


@cache
def embedded(market: Path, part: str) -> Features:
    bundle = Bundle.open()
    return Embedder.open(bundle).embed(find_crops(market, part), lambda crop: crop.pixels(bundle.manifest.size))


def distractors(real: Features, people: np.ndarray, count: int) -> Iterator[Features]:
    source = np.random.default_rng(0)
    vectors = np.hstack([real.embeddings, real.parts.reshape(len(real), -1)])
    centres = np.stack([vectors[people == person].mean(0) for person in range(people.max() + 1)])
    mean, differences = centres.mean(0), vectors - centres[people]
    scores, sizes, axes = np.linalg.svd(centres - mean, full_matrices=False)
    for start in range(0, count, 5000):
        wanted = min(5000, count - start)
        drawn = scores[source.integers(len(centres), size=-(-wanted // CROPS_PER_PERSON))] * sizes
        invented = (drawn * source.choice(np.float32([-1, 1]), drawn.shape)) @ axes + mean
        made = invented.repeat(CROPS_PER_PERSON, 0)[:wanted] + differences[source.integers(len(real), size=wanted)]
        embeddings, parts = np.hsplit(made, [real.embeddings.shape[1]])
        yield Features(unit(embeddings), unit(parts.reshape(wanted, *real.parts.shape[1:])))


def passing(number: int) -> tuple[str, datetime, str]:
    """The camera, time and track of a distractor's crop."""
    (person, step), (track, frame) = divmod(number, CROPS_PER_PERSON), divmod(number, CROPS_PER_TRACK)
    step //= CROPS_PER_TRACK
    return f"c{(7 * person + step) % CAMERAS}", moment(START + 10 * person + 60 * step + frame / 5), str(track % 1000)


def made_gallery(market: Path, work: Path, size: int) -> Path:
    """A crop's id is its place. The gallery is linked when it is first served."""
    if (work / str(size)).exists():
        return work / str(size)
    real, originals = embedded(market, GALLERY)[:size], find_split(market).gallery
    images = [crop.read() for crop in originals]

    def upload(row: int) -> Upload:
        fields = (originals[row].camera, originals[row].time) if row < len(real) else passing(row - len(real))
        return Upload(images[row % len(images)], *fields, id=str(row))

    made = distractors(embedded(market, TRAIN), Labels.of(find_crops(market)).people, size - len(real))
    state = State(answering=(space := Space.of(Bundle.open().manifest)))
    with new_folder(work / str(size)) as folder, closing(open_store(str(folder), Indexing(), create=True)) as store:
        store.change(state)
        for features in itertools.chain([real], made):
            rows = range(first := store.census().crops, first + len(features))
            crops = [upload(row).stored(time.time()) for row in rows]
            # Each has a mark of its own, as distinct pictures would.
            marks = [(id_hash(crop.record.id), bytes(16)) for crop in crops]
            store.add(Batch(state.version, crops, {space: space.pack(features)}, marks))
        store.prepare(space)
        started = time.perf_counter()
        store.keep_up()
        print(f"The index of {size:,} crops was built in {time.perf_counter() - started:.1f} s", flush=True)
    return work / str(size)


class GivenFeatures(Model):
    """The shipped model, but for taking features in place of a picture. It leaves the search alone to be timed."""

    def study(self, pictures: Sequence[Picture]) -> tuple[Features, list[Legibility]]:
        return pictures[0].data, [ORDINARY]


def opened(location: Path | str, exact_up_to: int = EXACT_UP_TO) -> closing[Gallery]:
    """For timing the index alone, so without linking."""
    return closing(Gallery(open_store(str(location), Indexing(exact_up_to)), GivenFeatures, Audit(None), linking=False))


def search(gallery: Gallery, query: Features, **options: object) -> list[int]:
    matches = gallery.searcher().query([Picture(query)], QueryOptions(**options))
    return [int(match.id) for match in matches.results]
