"""Fitting the re-rank weight and the probability curve, on people whom the network never trained on."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from fusereid.model.bundle import Manifest
from fusereid.model.calibration import Calibration
from fusereid.model.embedder import Embedder
from fusereid.model.features import Features, Integers
from fusereid.model.imaging import Pixels, keep_top
from fusereid.search.probability import median
from fusereid.search.ranking import rank
from fusereid.search.site import spread_over
from fusereid_training.evaluation.metrics import Labels, score
from fusereid_training.evaluation.open_set import trials
from fusereid_training.evaluation.searching import LabelledGallery

WEIGHTS = (2.0, 4.0, 8.0)
"""A few dozen held-out people can favour 0 or 16, which do worse on others."""
MOST_QUERIES = 300
CUT = 0.7
RIDGE = 5e-4
"""Keeps the curve's slope finite when no trial goes wrong."""


def fit_ranking(
    manifest: Manifest, embedder: Embedder, pixels: Pixels, labels: Labels, sites: Integers, guessed: bool
) -> Manifest:
    """`pixels` are the held-out crops, among distractors labelled `NOBODY`.

    `guessed` people are clusters of global features. They favour the global distance, so they fit only the curve.
    """
    rows = labels.matchable(labels)
    if not len(rows):
        return manifest
    features, rows = embedder.embed(pixels), rows[spread_over(len(rows), MOST_QUERIES)]
    if not guessed:
        cut = embedder.embed(pixels[rows], lambda crop: keep_top(crop, CUT))
        manifest = _weigh(LabelledGallery.of(manifest, features, labels, None), (features[rows], cut), labels[rows])
    return manifest.model_copy(update={"calibration": _calibrate(manifest, features, labels, sites)})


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


def _calibrate(manifest: Manifest, features: Features, labels: Labels, sites: Integers) -> Calibration | None:
    """Fitted on top results, with half of the queries of someone who is not in the gallery.

    Each site is a gallery of its own: another's crops are too unlike its people to count as rivals.
    """
    sizes = np.bincount(sites)
    tried, strangers = [], []
    for site in np.unique(sites[labels.matchable(labels)]):
        crops = features[np.flatnonzero(sites == site)], labels[sites == site]
        for trial in trials(manifest, crops, crops):
            strangers.append(median(trial.site.stranger_distances(trial.ranked.query.own)))
            tried.append((trial.ranked.ranking.distance[0] / strangers[-1], sizes[site] / sizes.max(), trial.right))
    shares, fullness, right = np.array(tried, np.float64).reshape(-1, 3).T
    if not right.any():
        return None

    def loss(curve: NDArray[np.float64]) -> float:
        odds = curve[0] + curve[1] * shares - np.log(fullness)
        return float((np.logaddexp(0, odds) - right * odds).sum() + RIDGE * curve[1] ** 2)

    intercept, slope = minimize(loss, np.zeros(2)).x
    if slope >= 0:  # Nearer crops were no likelier to be right.
        return None
    return Calibration(intercept=intercept, slope=slope, gallery_size=sizes.max(), stranger=np.mean(strangers))
