"""`fusereid evaluate`: scoring a bundle through the server's embedder and ranking. It needs no torch."""

from collections.abc import Sequence

from fusereid.bundle import Manifest
from fusereid.console import console, progress_bar
from fusereid.crop import Crop
from fusereid.embedder import Embedder
from fusereid.features import Features
from fusereid.folders import Split, describe
from fusereid.imaging import Size, keep_top
from fusereid_training.metrics import Labels, rankings, score


def evaluate(split: Split, manifest: Manifest, embedder: Embedder, top: float = 1) -> dict[str, dict[str, float]]:
    """Scores without and with the re-rank. `top` is the share of each query that is kept, from the head down."""
    console.print(f"Queries: {describe(split.queries)}\nGallery: {describe(split.gallery)}")
    labels = Labels.of(split.queries + split.gallery)
    query_labels, gallery_labels = labels[: len(split.queries)], labels[len(split.queries) :]
    rows = query_labels.require_matchable(gallery_labels)
    if len(rows) < len(split.queries):
        console.print(f"Leaving out {len(split.queries) - len(rows):,} queries with no match in another camera")
    queries = _embed([split.queries[row] for row in rows], embedder, manifest.size, top)
    gallery = _embed(split.gallery, embedder, manifest.size, 1)
    return {
        name: score(rankings(queries, gallery, weight), query_labels[rows], gallery_labels)
        for name, weight in (("global", 0), ("re-ranked", manifest.aligned_weight))
    }


def _embed(crops: Sequence[Crop], embedder: Embedder, size: Size, top: float) -> Features:
    batches = []
    with progress_bar() as bar:
        for start in bar.track(range(0, len(crops), 128), description="Embedding"):
            pixels = [keep_top(crop.pixels(size), top) for crop in crops[start : start + 128]]
            batches.append(embedder.embed(pixels).as_stored())
    return Features.join(batches)
