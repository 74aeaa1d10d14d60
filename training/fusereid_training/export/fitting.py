"""Fitting the re-rank weight and the probability curve, on people whom the network never trained on."""

from dataclasses import dataclass, field

import numpy as np
from sklearn.linear_model import LogisticRegression

from fusereid.embedder import Embedder
from fusereid.features import Features
from fusereid.imaging import Pixels, keep_top
from fusereid.probability import Calibration
from fusereid.ranking import rank
from fusereid_training.metrics import Labels, score

WEIGHTS = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0)
MOST_QUERIES = 300
CUT = 0.7


@dataclass(frozen=True)
class Fit:
    aligned_weight: float = 2.0
    calibration: Calibration | None = None
    scores: dict[str, dict[str, float]] = field(default_factory=dict)


def fit_ranking(embedder: Embedder, pixels: Pixels, labels: Labels) -> Fit:
    """`pixels` are the held-out crops, among distractors labelled `NOBODY`."""
    rows = labels.matchable(labels)
    if not len(rows):
        return Fit()
    rows = rows[:: -(-len(rows) // MOST_QUERIES)]
    gallery = embedder.embed(pixels)
    whole = _distances(gallery[rows], gallery)
    cut = _distances(embedder.embed([keep_top(crop, CUT) for crop in pixels[rows]]), gallery)

    def scores(distances: np.ndarray, weight: float) -> dict[str, float]:
        return score((distances[0] + weight * distances[1]).argsort(1), labels[rows], labels)

    trials = {weight: (scores(whole, weight), scores(cut, weight)) for weight in WEIGHTS}
    # The weight that does best on whole and cut-off queries together, among those that cost whole ones nothing.
    harmless = [w for w in WEIGHTS if trials[w][0]["mAP"] >= trials[0][0]["mAP"]]
    weight = max(harmless, key=lambda w: trials[w][0]["mAP"] + trials[w][1]["mAP"])
    calibration = _calibrate(whole[0] + weight * whole[1], labels[rows], labels)
    return Fit(weight, calibration, {"held-out people": trials[weight][0], "held-out, top 70%": trials[weight][1]})


def _distances(queries: Features, gallery: Features) -> np.ndarray:
    """[global or aligned, query, gallery crop]"""
    distances = np.empty((2, len(queries), len(gallery)), np.float32)
    for row in range(len(queries)):
        ranking = rank(queries[row : row + 1], gallery, 0)
        distances[:, row, ranking.order] = ranking.global_distance, ranking.local_distance
    return distances


def _calibrate(distances: np.ndarray, queries: Labels, gallery: Labels) -> Calibration:
    """Matches count at half weight, as if every other query were of someone who is not in the gallery."""
    same = queries.people[:, None] == gallery.people
    counted = ~same | (queries.cameras[:, None] != gallery.cameras)
    curve = LogisticRegression(C=100, class_weight={True: 0.5, False: 1}, tol=1e-8, solver="newton-cholesky")
    curve.fit(distances[counted, None].astype(np.float64), same[counted])
    return Calibration(intercept=curve.intercept_[0], slope=curve.coef_[0, 0], gallery_size=len(gallery.people))
