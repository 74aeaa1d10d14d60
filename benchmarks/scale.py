"""Search in a large gallery against a flat faiss scan: time, recall, mAP, memory and restart.

usage: python benchmarks/scale.py MARKET_DIR CROPS...

The gallery is Market-1501's, among distractors. Each distractor person is the mean of a person in
Market's training split, with a random sign on each principal axis so that it is nobody real; their
20 crops add real within-person differences. Distractors are stored with a real crop's bytes.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import faiss
import numpy as np

from fusereid.bundle import Bundle
from fusereid.embedder import Embedder
from fusereid.features import Features, unit
from fusereid.folders import find_crops, find_split
from fusereid.processors import usable_cores
from fusereid.schemas import QueryOptions
from fusereid_server.gallery.crops import Upload
from fusereid_server.gallery.embedded.gallery import EmbeddedGallery
from fusereid_training.metrics import NOBODY, Labels, score
from harness import Server, post

QUERIES = 500
CROPS_PER_PERSON = 20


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


def fill(gallery: EmbeddedGallery, features: Features, image: bytes) -> None:
    rows = range(len(gallery), len(gallery) + len(features))
    gallery.add([Upload(image, f"c{row % 1000}", id=str(row)) for row in rows], features)


def median_ms(work, items) -> float:
    times = []
    for item in items:
        started = time.perf_counter()
        work(item)
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def measure(gallery: EmbeddedGallery, queries: Features, labels: Labels, gallery_labels: Labels) -> None:
    def ids(row: int, **options: object) -> np.ndarray:
        return np.array([int(match.id) for match in gallery.query(queries[row : row + 1], QueryOptions(**options))])

    rows = range(len(queries))
    shortlister = gallery.shortlister
    flat = faiss.IndexFlatIP(queries.embeddings.shape[1])
    flat.add(shortlister.catalog.embeddings(np.arange(len(gallery))))
    faiss.omp_set_num_threads(usable_cores())  # The gallery has lowered it for this thread.
    scan = median_ms(lambda row: flat.search(queries.embeddings[row : row + 1], 100), rows[::5])
    ours = median_ms(ids, rows)
    print(f"  flat faiss scan {scan:.2f} ms; search and re-rank {ours:.2f} ms: 1/{scan / ours:.1f}")
    for share in (1, 10, 50, 500):
        cameras = [f"c{number}" for number in range(share)]
        print(f"  filter to {share / 10}%: {median_ms(lambda row, c=cameras: ids(row, cameras=c), rows[:30]):.1f} ms")

    # The same code again, with the flat scan's neighbours in place of the index's.
    neighbours = flat.search(queries.as_stored().embeddings, 1000)[1]
    found = {"index": [(ids(row), ids(row, top_k=1000)) for row in rows], "exact": []}
    for row in rows:
        shortlister.nearest = lambda _, count, *__, row=row: (slots := np.sort(neighbours[row, :count]), slots + 1)
        found["exact"].append((ids(row), ids(row, top_k=1000)))
    del shortlister.nearest
    kept = np.mean([np.isin(exact[0], ours[0]).mean() for ours, exact in zip(*found.values(), strict=True)])
    print(f"  keeps {kept:.2%} of the exact top 10")
    for name, answers in found.items():
        print(f"  {name}:", score((long for _, long in answers), labels, gallery_labels))


def main(folder: Path, sizes: list[int]) -> None:
    bundle = Bundle.open()
    embedder = Embedder.open(bundle)
    split, training = find_split(folder), find_crops(folder)
    asked = split.queries[:: len(split.queries) // QUERIES][:QUERIES]
    queries, real, trained = (
        embedder.embed([crop.pixels(bundle.manifest.size) for crop in crops])
        for crops in (asked, split.gallery, training)
    )
    labels, image = Labels.of(asked + split.gallery), asked[0].read()
    with tempfile.TemporaryDirectory() as scratch:
        made = distractors(trained, Labels.of(training).people, max(sizes))
        for size in sorted(sizes):
            print(f"{size:,} crops", flush=True)
            with closing(EmbeddedGallery(Path(scratch), bundle.manifest)) as gallery:
                if not len(gallery):
                    fill(gallery, real, image)
                gallery.shortlister.index = None  # Rebuilt below.
                while len(gallery) < size:
                    fill(gallery, next(made)[: size - len(gallery)], image)
                started = time.perf_counter()
                gallery.shortlister.rebuild()
                print(f"  index built in {time.perf_counter() - started:.1f} s")
            # Opened afresh, as a server would: that reads the vectors, so they are in the page cache.
            with closing(EmbeddedGallery(Path(scratch), bundle.manifest)) as gallery:
                padded = (
                    np.pad(column[len(asked) :], (0, size - len(real)), constant_values=NOBODY)
                    for column in vars(labels).values()
                )
                measure(gallery, queries, labels[: len(asked)], Labels(*padded))
            with Server(Path(scratch)) as server:
                over_http = median_ms(lambda crop: post(server.http, "/query", crop.read()).raise_for_status(), asked)
                print(
                    f"  restart {server.start_seconds:.1f} s to {server.http.get('/healthz').json()['index']}; "
                    f"heap {server.memory():.0f} MB, peak {server.memory('VmHWM'):.0f} MB; "
                    f"over HTTP {over_http:.1f} ms; "
                    f"disk {sum(path.stat().st_size for path in Path(scratch).iterdir()) / 1e6:.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main(Path(sys.argv[1]), [int(size) for size in sys.argv[2:]])
