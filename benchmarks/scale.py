"""Search in a large gallery against a flat faiss scan: time, recall and mAP.

usage: python benchmarks/scale.py MARKET_DIR WORK CROPS...
"""

import statistics
import sys
import time
from pathlib import Path

import faiss
import numpy as np

from fusereid.datasets.folders import QUERY, find_split
from fusereid.machine.cores import usable_cores
from fusereid.model.features import Features
from fusereid_server.gallery.gallery import Gallery
from fusereid_training.evaluation.metrics import NOBODY, Labels, score
from galleries import FILTERS, embedded, made_gallery, opened, search

QUERIES = 500


def median_ms(work, items) -> float:
    times = []
    for item in items:
        started = time.perf_counter()
        work(item)
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


def measure(gallery: Gallery, queries: Features, labels: Labels, gallery_labels: Labels) -> None:
    def ids(row: int, **options: object) -> np.ndarray:
        return np.array(search(gallery, queries[row : row + 1], **options))

    rows = range(len(queries))
    shortlister = gallery.store.memory[gallery.searcher().space]
    flat = faiss.IndexFlatIP(queries.embeddings.shape[1])
    flat.add(shortlister.embeddings(np.arange(len(gallery))))
    faiss.omp_set_num_threads(usable_cores())  # The gallery has lowered it for this thread.
    scan = median_ms(lambda row: flat.search(queries.embeddings[row : row + 1], 100), rows[::5])
    ours = median_ms(ids, rows)
    print(f"  flat faiss scan {scan:.2f} ms; search and re-rank {ours:.2f} ms: 1/{scan / ours:.1f}")
    for share, wanted in FILTERS.items():
        print(f"  filter to {share}: {median_ms(lambda row, only=wanted: ids(row, **only), rows[:30]):.1f} ms")

    # The same code again, with the flat scan's neighbours in place of the index's.
    site = gallery.searcher().site()
    neighbours = flat.search(np.stack([site.ask(queries[r : r + 1]).probe.vector for r in rows]), 1000)[1]
    found = {"index": [(ids(row), ids(row, top_k=1000)) for row in rows], "exact": []}
    for row in rows:
        shortlister.nearest = lambda _, count, *__, row=row: shortlister.catalog.headers(neighbours[row, :count])
        found["exact"].append((ids(row), ids(row, top_k=1000)))
    del shortlister.nearest
    kept = np.mean([np.isin(exact[0], ours[0]).mean() for ours, exact in zip(*found.values(), strict=True)])
    print(f"  keeps {kept:.2%} of the exact top 10")
    for name, answers in found.items():
        print(f"  {name}:", score((long for _, long in answers), labels, gallery_labels))


def main(market: Path, work: Path, sizes: list[int]) -> None:
    split = find_split(market)
    asked = np.arange(0, len(split.queries), len(split.queries) // QUERIES)[:QUERIES]
    labels, real = Labels.of(split.queries + split.gallery), slice(len(split.queries), None)
    for size in sizes:
        folder = made_gallery(market, work, size)
        print(f"{size:,} crops", flush=True)
        padding = (0, size - len(split.gallery))
        padded = (np.pad(column[real], padding, constant_values=NOBODY) for column in vars(labels).values())
        with opened(folder) as gallery:
            measure(gallery, embedded(market, QUERY)[asked], labels[asked], Labels(*padded))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]), [int(size) for size in sys.argv[3:]])
