"""Guessing who is who: DBSCAN on Jaccard distances, at a scale and a threshold chosen without labels."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.cluster import DBSCAN
from sklearn.neighbors import sort_graph_by_row_values

from fusereid.model.features import Floats, Integers, unit
from fusereid.search.camera_looks import DIRECTIONS
from fusereid_training.evaluation.metrics import NOBODY
from fusereid_training.tasks.adaptation.jaccard import Neighbours, find_neighbours, jaccard_distances

DIMENSIONS = 256
WHITENING = 0.35
"""At 0.5, the strongest directions would count no more than the others."""
SAMPLE = 20_000
"""Crops that the main directions are found from."""
SCALES = ((20, 4), (10, 4), (5, 2), (2, 2))
"""Neighbours per crop and DBSCAN's least cluster size, from often-seen people to people seen twice."""
FINER_MARGIN, FINER_MARGIN_ALONE = 0.03, 0.1
"""A finer scale must raise the silhouette by this much. It takes more with one camera, where fragments look tidy."""
THRESHOLDS = (0.4, 0.45, 0.5, 0.55, 0.6, 0.65)
NEAR_PEAK = 0.95


@dataclass(frozen=True)
class Clusters:
    people: Integers
    """A cluster for each crop, or `NOBODY`."""
    signs: dict[str, float]
    """What can be told of progress without labels."""


def comparable(descriptors: Floats, cameras: Integers) -> Floats:
    """Unit vectors along the main directions, partly whitened, without the directions of the cameras' means."""
    looks = _means(descriptors, cameras, prior=10)
    spanned = np.linalg.svd(looks, full_matrices=False).Vh[:DIRECTIONS]
    some = slice(None, None, len(descriptors) // SAMPLE + 1)
    sample = descriptors[some] - looks[cameras[some]]
    sample -= sample @ spanned.T @ spanned
    energies, axes = (values[..., -DIMENSIONS:] for values in np.linalg.eigh(sample.T @ sample))
    axes = (axes - spanned.T @ (spanned @ axes)) * (energies + energies.mean()).clip(1e-12) ** -WHITENING
    return unit(descriptors @ axes - (looks @ axes)[cameras])


def find_people(descriptors: Floats, cameras: Integers) -> Clusters:
    vectors = comparable(descriptors, cameras)
    own, others = find_neighbours(vectors, cameras, SCALES[0][0] + 1)
    best, *finer = (_cluster(vectors, cameras, own, others, k, fewest) for k, fewest in SCALES)
    margin = FINER_MARGIN if cameras.any() else FINER_MARGIN_ALONE
    for trial in finer:
        if trial.signs["separation"] > margin + best.signs["separation"]:
            best = trial
    mutual = (others if cameras.any() else own).mutual(5).nnz / (5 * len(vectors))
    return Clusters(best.people, best.signs | {"mutual %": round(100 * mutual, 1)})


def _cluster(vectors: Floats, cameras: Integers, own: Neighbours, others: Neighbours, k: int, fewest: int) -> Clusters:
    """Too low a threshold leaves people unclustered or split by camera, and too high a one merges them.

    Either way fewer clusters span cameras, so the threshold goes as high as keeps their number near its peak.
    """
    distances = sort_graph_by_row_values(jaccard_distances(own, others, k), warn_when_not_sorted=False)
    trials = {
        each: DBSCAN(each, min_samples=fewest, metric="precomputed").fit_predict(distances) for each in THRESHOLDS
    }
    spanning = {threshold: _spanning(people, cameras) for threshold, people in trials.items()}
    peak = max(map(len, spanning.values()))
    threshold = max(each for each in THRESHOLDS if len(spanning[each]) >= NEAR_PEAK * peak)
    people = trials[threshold]
    # One walk past one camera is a tidy cluster under any model, so it must not count in favour of a scale.
    telling = np.where(np.isin(people, spanning[threshold]), people, NOBODY)
    signs = {
        "neighbours": k,
        "threshold": threshold,
        "clusters": int(people.max()) + 1,
        "across cameras": len(spanning[threshold]) if cameras.any() else 0,
        "clustered %": round(100 * float(np.mean(people != NOBODY)), 1),
        "separation": round(_separation(vectors, telling), 3),
    }
    return Clusters(people, signs)


def _separation(vectors: Floats, people: Integers) -> float:
    """The mean silhouette on cosine distance, from a sample. An unclustered crop counts as zero."""
    if people.max() < 1:
        return 0.0
    rows = np.flatnonzero(people != NOBODY)
    sample = np.random.default_rng(0).permutation(rows)[:2000]
    cosines = vectors[sample] @ _means(vectors[rows], people[rows]).T
    own, sizes = (np.arange(len(sample)), people[sample]), np.bincount(people[rows])[people[sample]]
    inside = (cosines[own] * sizes - 1) / (sizes - 1).clip(1)  # Leaving the crop itself out.
    cosines[own] = -1
    outside = cosines.max(1)
    return float(np.mean((inside - outside) / (1 - np.minimum(inside, outside) + 1e-6))) * len(rows) / len(people)


def _spanning(people: Integers, cameras: Integers) -> Integers:
    """The clusters seen by two cameras or more; with a single camera, all of them."""
    pairs = np.unique(np.stack([people, cameras])[:, people != NOBODY], axis=1)
    return np.flatnonzero(np.bincount(pairs[0]) > cameras.any())


def _means(vectors: Floats, groups: Integers, prior: int = 0) -> Floats:
    """`prior` draws the mean of a small group towards zero."""
    members = sparse.csr_array((np.ones(len(groups), np.float32), (groups, np.arange(len(groups)))))
    means: Floats = members @ vectors / (members.sum(1) + prior).clip(1)[:, None]
    return means
