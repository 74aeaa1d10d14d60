"""`fusereid evaluate`: scoring a bundle through the server's embedder and search. It needs no torch."""

import hashlib
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fusereid.datasets.crop import Crop
from fusereid.datasets.folders import Split, describe
from fusereid.machine.cores import usable_cores
from fusereid.model.bundle import Manifest
from fusereid.model.embedder import Embedder
from fusereid.model.features import Features, Integers, pack
from fusereid.model.imaging import Size, keep_top
from fusereid.schemas import MAX_TOP_K
from fusereid.search.stand_ins import stand_ins
from fusereid.terminal.console import console, progress_bar
from fusereid_training.evaluation.metrics import Labels, Placing, summarise
from fusereid_training.evaluation.open_set import Outcomes, held_back, trials
from fusereid_training.evaluation.searching import LabelledGallery
from fusereid_training.evaluation.serving import Circumstances, LinkedGallery

SMALL_GALLERY, LINKED_DRAWS = 300, 2
DEFAULT, TIMED = "default", "default, with the query's time"
Scores = dict[str, dict[str, float]]
Placings = dict[str, Sequence[Placing]]


@dataclass(frozen=True)
class Evaluation:
    """A split, embedded. It holds only the queries that have a match in another camera."""

    manifest: Manifest
    stand_ins: Features
    split: Split
    queries: tuple[Features, Labels]
    gallery: tuple[Features, Labels]
    correct: bool = True
    """Whether the cameras' looks are taken out, as the server does by default."""

    @classmethod
    def of(cls, split: Split, manifest: Manifest, embedder: Embedder, top: float = 1, correct: bool = True) -> Self:
        """`top` is the share of each query that is kept, from the head down."""
        console.print(f"Queries: {describe(split.queries)}\nGallery: {describe(split.gallery)}")
        labels = Labels.of(split.queries + split.gallery)
        query_labels, gallery_labels = labels[: len(split.queries)], labels[len(split.queries) :]
        rows = query_labels.require_matchable(gallery_labels)
        if len(rows) < len(split.queries):
            console.print(f"Leaving out {len(split.queries) - len(rows):,} queries with no match in another camera")
        asking = _embed([split.queries[row] for row in rows], embedder, manifest.size, top)
        features = _embed(split.gallery, embedder, manifest.size, 1)
        asked, stored = _shuffled(asking), _shuffled(features)
        split = Split([split.queries[row] for row in rows[asked]], [split.gallery[row] for row in stored])
        queries, gallery = (asking[asked], query_labels[rows[asked]]), (features[stored], gallery_labels[stored])
        return cls(manifest, stand_ins(embedder, manifest.size), split, queries, gallery, correct)

    @cached_property
    def linked(self) -> LinkedGallery:
        return self._linked(np.arange(len(self.split.gallery)))

    def placings(self, expand: int = 0) -> Placings:
        """For each query, by the model alone: without and with the re-rank, and with expansion if asked."""
        gallery = LabelledGallery.of(self.manifest, *self.gallery, self.stand_ins, self.correct)
        queries, labels = self.queries

        def ask(row: int) -> list[Placing]:
            answer = gallery.search(gallery.site.ask(queries[row : row + 1]), MAX_TOP_K)
            found = list(answer.orders())
            if expand:
                found.append(gallery.search(gallery.site.expand(answer.ranked, expand), MAX_TOP_K).orders()[1])
            return [Placing.of(order, labels[row], gallery.labels) for order in found]

        with ThreadPoolExecutor(usable_cores()) as pool:
            columns = zip(*pool.map(ask, range(len(queries))), strict=True)
        return dict(zip(("global", "re-ranked", "expanded"), columns, strict=False))

    def served(self) -> Placings:
        """For each query, by the server's default ranking."""
        (queries, labels), gallery = self.queries, self.linked

        def ask(row: int, time: float) -> Placing:
            order, _ = gallery.search(queries[row : row + 1], MAX_TOP_K, labels.cameras[row], time)
            return Placing.of(order, labels[row], self.gallery[1])

        with ThreadPoolExecutor(usable_cores()) as pool:
            return {
                name: list(pool.map(ask, range(len(queries)), times)) for name, times in self._query_times().items()
            }

    def scores(self, placings: Placings | None = None) -> Scores:
        return {name: summarise(found) for name, found in (placings or self.placings()).items()}

    def open_set(self) -> dict[str, Outcomes]:
        """By the size of the gallery. Empty if the bundle has no calibration."""
        sizes = {"whole gallery": None, f"{SMALL_GALLERY} crops": SMALL_GALLERY}
        found = {
            name: Outcomes.of(trials(self.manifest, self.stand_ins, self.queries, self.gallery, size, self.correct))
            for name, size in sizes.items()
            if (size or 0) < len(self.split.gallery)
        }
        return {name: outcomes for name, outcomes in found.items() if outcomes is not None}

    def served_open_set(self) -> dict[str, Outcomes]:
        """By the default ranking. Empty if the bundle has no calibration."""
        (queries, asked), source, timings = self.queries, np.random.default_rng(0), self._query_times()
        found: dict[str, list[tuple[float, bool, bool]]] = {name: [] for name in timings}
        for _ in range(LINKED_DRAWS if self.manifest.calibration and len(set(asked.people)) > 1 else 0):
            kept, rows = held_back(asked, self.gallery[1], source)
            gallery, people = self._linked(kept), self.gallery[1].people[kept]
            for name, row in itertools.product(timings, rows):
                order, chances = gallery.search(queries[row : row + 1], 10, asked.cameras[row], timings[name][row])
                assert chances is not None
                found[name].append((chances[0], asked.people[row] not in people, people[order[0]] == asked.people[row]))
        return {name: Outcomes(*map(np.array, zip(*each, strict=True))) for name, each in found.items() if each}

    def _query_times(self) -> dict[str, NDArray[np.float64]]:
        times = Circumstances.of(self.split.queries).times
        return {DEFAULT: times * np.nan} | ({} if np.isnan(times).all() else {TIMED: times})

    def _linked(self, rows: Integers) -> LinkedGallery:
        features, labels = self.gallery
        gallery = LabelledGallery.of(self.manifest, features[rows], labels[rows], self.stand_ins, self.correct)
        return LinkedGallery.of(gallery, Circumstances.of(self.split.gallery).at(rows), self.stand_ins)


def _shuffled(features: Features) -> Integers:
    """An order that depends on the pictures alone, and not on how they were named or listed."""
    return np.argsort([hashlib.sha256(codes).hexdigest() for codes in pack(features.embeddings)], kind="stable")


def _embed(crops: Sequence[Crop], embedder: Embedder, size: Size, top: float) -> Features:
    batches = []
    with progress_bar() as bar:
        for start in bar.track(range(0, len(crops), 1024), description="Embedding"):
            batch = embedder.embed(crops[start : start + 1024], lambda crop: keep_top(crop.pixels(size), top))
            batches.append(batch.as_stored())
    return Features.join(batches)
