"""`fusereid evaluate`: scoring a bundle through the server's embedder and search. It needs no torch."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

from fusereid.datasets.crop import Crop
from fusereid.datasets.folders import Split, describe
from fusereid.machine.cores import usable_cores
from fusereid.model.bundle import Manifest
from fusereid.model.embedder import Embedder
from fusereid.model.features import Features
from fusereid.model.imaging import Size, keep_top
from fusereid.search.ranking import MAX_TOP_K
from fusereid.terminal.console import console, progress_bar
from fusereid_training.evaluation.metrics import Labels, Placing, summarise
from fusereid_training.evaluation.open_set import Outcomes, trials
from fusereid_training.evaluation.searching import LabelledGallery

SMALL_GALLERY = 300
Scores = dict[str, dict[str, float]]
Placings = dict[str, Sequence[Placing]]


@dataclass(frozen=True)
class Evaluation:
    """A split, embedded. It holds only the queries that have a match in another camera."""

    manifest: Manifest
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
        split = Split([split.queries[row] for row in rows], split.gallery)
        queries = _embed(split.queries, embedder, manifest.size, top), query_labels[rows]
        gallery = _embed(split.gallery, embedder, manifest.size, 1), gallery_labels
        return cls(manifest, split, queries, gallery, correct)

    def placings(self, expand: int = 0) -> Placings:
        """For each query: without and with the re-rank, and with expansion if asked."""
        gallery, (queries, labels) = LabelledGallery.of(self.manifest, *self.gallery, None, self.correct), self.queries

        def ask(row: int) -> list[Placing]:
            answer = gallery.search(gallery.site.ask(queries[row : row + 1]), MAX_TOP_K)
            found = list(answer.orders())
            if expand:
                found.append(gallery.search(gallery.site.expand(answer.ranked, expand), MAX_TOP_K).orders()[1])
            return [Placing.of(order, labels[row], gallery.labels) for order in found]

        with ThreadPoolExecutor(usable_cores()) as pool:
            columns = zip(*pool.map(ask, range(len(queries))), strict=True)
        return dict(zip(("global", "re-ranked", "expanded"), columns, strict=False))

    def scores(self, placings: Placings | None = None) -> Scores:
        return {name: summarise(found) for name, found in (placings or self.placings()).items()}

    def open_set(self) -> dict[str, Outcomes]:
        """By the size of the gallery. Empty if the bundle has no calibration."""
        sizes = {"whole gallery": None, f"{SMALL_GALLERY} crops": SMALL_GALLERY}
        found = {
            name: Outcomes.of(trials(self.manifest, self.queries, self.gallery, size, self.correct))
            for name, size in sizes.items()
            if (size or 0) < len(self.split.gallery)
        }
        return {name: outcomes for name, outcomes in found.items() if outcomes is not None}


def _embed(crops: Sequence[Crop], embedder: Embedder, size: Size, top: float) -> Features:
    batches = []
    with progress_bar() as bar:
        for start in bar.track(range(0, len(crops), 1024), description="Embedding"):
            batch = embedder.embed(crops[start : start + 1024], lambda crop: keep_top(crop.pixels(size), top))
            batches.append(batch.as_stored())
    return Features.join(batches)
