"""Fitting the re-rank weight and the probability curve, on people whom the network never trained on."""

from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from fusereid.model.bundle import Manifest
from fusereid.model.calibration import Calibration
from fusereid.model.embedder import Embedder
from fusereid.model.features import Features, Integers
from fusereid.model.imaging import Pixels, keep_top
from fusereid.search.candidates import Candidates
from fusereid.search.probability import Evidence, log_odds
from fusereid.search.ranking import rank
from fusereid.search.site import spread_over
from fusereid.search.stand_ins import stand_ins
from fusereid_training.evaluation.metrics import Labels, score
from fusereid_training.evaluation.open_set import trials
from fusereid_training.evaluation.searching import LabelledGallery

WEIGHTS = (2.0, 4.0, 8.0)
"""A few dozen held-out people can favour 0 or 16, which do worse on others."""
MOST_QUERIES = 300
CUT = 0.7
STRANGERS = 96
FIRST_GUESS = (20, -30)
CAUTION = 1.5
"""A wrong result weighs this much more than a right one: sites have more lookalikes than a few dozen people do."""
RIDGE = 5e-4
"""Keeps the curve's slope finite when no trial goes wrong."""


def fit_ranking(
    manifest: Manifest, embedder: Embedder, pixels: Pixels, labels: Labels, sources: Integers, guessed: bool
) -> Manifest:
    """`pixels` are the held-out crops, among distractors labelled `NOBODY`.

    `guessed` people are clusters of global features. They favour the global distance, so they fit only the curve.
    """
    rows = labels.matchable(labels)
    if not len(rows):
        return manifest
    features, rows = embedder.embed(pixels), rows[spread_over(len(rows), MOST_QUERIES)]
    drawn = stand_ins(embedder, manifest.size)
    if not guessed:
        cut = embedder.embed(pixels[rows], lambda crop: keep_top(crop, CUT))
        manifest = _weigh(LabelledGallery.of(manifest, features, labels, drawn), (features[rows], cut), labels[rows])
    return manifest.model_copy(update={"calibration": _calibrate(manifest, drawn, features, labels, sources)})


def _weigh(gallery: LabelledGallery, queries: tuple[Features, Features], labels: Labels) -> Manifest:
    """The weight that does best on whole and cut-off queries together, among those that cost whole ones nothing."""
    corrected = gallery.site.corrected(gallery.crops.features)
    distances = [_distances(gallery.site.corrected(each), corrected) for each in queries]
    tried = {
        weight: [score((each[0] + weight * each[1]).argsort(1), labels, gallery.labels) for each in distances]
        for weight in WEIGHTS
    }
    harmless = [w for w in WEIGHTS if tried[w][0]["mAP"] >= tried[WEIGHTS[0]][0]["mAP"]]
    weight = max(harmless, key=lambda w: tried[w][0]["mAP"] + tried[w][1]["mAP"])
    scores = dict(zip(("held-out people", "held-out, top 70%"), tried[weight], strict=True))
    return gallery.site.manifest.model_copy(update={"aligned_weight": weight, "scores": scores})


def _distances(queries: Features, gallery: Features) -> np.ndarray:
    """[global or aligned, query, gallery crop]"""
    distances = np.empty((2, len(queries), len(gallery)), np.float32)
    for row in range(len(queries)):
        ranking = rank(queries[row : row + 1], gallery, 0)
        distances[:, row, ranking.order] = ranking.global_distance, ranking.local_distance
    return distances


def _calibrate(
    manifest: Manifest, drawn: Features, features: Features, labels: Labels, sources: Integers
) -> Calibration | None:
    """Fitted on top results, with half of the queries of someone who is not in the gallery.

    Each source is a gallery of its own: another's crops are too unlike its people to count as rivals.
    """
    tried: dict[float, list[tuple[float, float, bool]]] = defaultdict(list)  # By the gallery's size.
    strangers = []
    for source in np.unique(sources[labels.matchable(labels)]):
        crops = features[np.flatnonzero(sources == source)], labels[sources == source]
        others = Candidates.bare(crops[0][spread_over(len(crops[0]), STRANGERS)])
        for site, ranked, _, right in trials(manifest, drawn, crops, crops):
            strangers.append(np.median(site.rank(ranked.query, others).ranking.distance))
            distance, doubt = site.evidence(ranked)
            tried[site.crowd.size].append((distance[0], doubt[0], right))
    galleries: dict[float, NDArray[Any]] = {size: np.array(rows, np.float64).T for size, rows in tried.items()}
    if not any(right.any() for *_, right in galleries.values()):
        return None
    largest, stranger = round(max(galleries)), float(np.mean(strangers))

    def curve(line: NDArray[np.float64]) -> Calibration:
        return Calibration(revision=2, intercept=line[0], slope=line[1], gallery_size=largest, stranger=stranger)

    def loss(line: NDArray[np.float64]) -> float:
        total = RIDGE * line[1] ** 2
        for size, (distance, doubt, right) in galleries.items():
            odds = log_odds(curve(line), Evidence(distance, doubt), size)
            total += np.where(right, np.logaddexp(0, -odds), CAUTION * np.logaddexp(0, odds)).sum()
        return float(total)

    fitted = curve(minimize(loss, FIRST_GUESS, method="Nelder-Mead").x)
    return fitted if fitted.slope < 0 else None  # Or else nearer crops were no likelier to be right.
