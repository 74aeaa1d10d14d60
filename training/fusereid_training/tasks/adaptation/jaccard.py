"""Camera-aware k-reciprocal Jaccard distances (Zhong et al., 2017; Chen et al., 2024), kept sparse.

Neighbours are ranked apart within a crop's own camera and across the others. Otherwise its own camera, with
its shared light and background, would fill the list.
"""

from typing import NamedTuple

import faiss
import numpy as np
from scipy import sparse

from fusereid.model.features import Floats, Integers

_PAIRS_AT_ONCE = 20_000


class Neighbours(NamedTuple):
    """[crops, k], nearest first. Where there are too few, the rows are −1."""

    cosines: Floats
    rows: Integers

    def graph(self, k: int) -> sparse.csr_array:
        """The first k of each crop, weighted by e^(−squared distance)."""
        found = self.rows[:, :k] >= 0
        weights = np.exp(2 * self.cosines[:, :k][found] - 2)
        return sparse.csr_array((weights, (found.nonzero()[0], self.rows[:, :k][found])), (len(self.rows),) * 2)

    def mutual(self, k: int) -> sparse.csr_array:
        graph = self.graph(k)
        return graph.minimum(graph.T)


def find_neighbours(vectors: Floats, cameras: Integers, k: int) -> tuple[Neighbours, Neighbours]:
    """Each crop's nearest in its own camera, itself included, and in all the others."""
    own = Neighbours(np.empty((len(vectors), k), np.float32), np.empty((len(vectors), k), np.int64))
    others = faiss.ResultHeap(len(vectors), k, keep_max=True)
    for camera in np.unique(cameras):
        members = np.flatnonzero(cameras == camera)
        cosines, places = faiss.knn(vectors, vectors[members], k, faiss.METRIC_INNER_PRODUCT)
        rows = np.where(places < 0, -1, members[places])
        own.cosines[members], own.rows[members] = cosines[members], rows[members]
        cosines[members] = -np.inf
        others.add_result(cosines, rows)
    others.finalize()
    return own, Neighbours(others.D, others.I)


def jaccard_distances(own: Neighbours, others: Neighbours, k: int) -> sparse.csr_array:
    """Distances between crops that are neighbours; an absent entry means far. `k` is about a person's crops."""
    alone = not (others.rows >= 0).any()
    own_k, own_blend = (k + 1, 1 + k // 4) if alone else (2 + k // 6, 1 + (k > 4))
    sets = _rows_to_one(own.mutual(own_k) + others.mutual(k))
    blend = own.graph(own_blend).sign() + others.graph(round(k / 5)).sign()
    sets = _rows_to_one(blend @ sets)

    candidates = own.graph(k + 1) + others.graph(k)
    first, second = sparse.triu(candidates + candidates.T, 1).nonzero()
    shared = np.empty(len(first), np.float32)
    for start in range(0, len(first), _PAIRS_AT_ONCE):
        pairs = slice(start, start + _PAIRS_AT_ONCE)
        shared[pairs] = sets[first[pairs]].minimum(sets[second[pairs]]).sum(1)
    # The floor keeps a distance of zero from vanishing as an absent entry.
    upper = sparse.csr_array(((1 - shared / (2 - shared)).clip(1e-6), (first, second)), sets.shape)
    return upper + upper.T


def _rows_to_one(matrix: sparse.csr_array) -> sparse.csr_array:
    scaled = sparse.diags_array(1 / matrix.sum(1).clip(1e-12)) @ matrix
    scaled.sort_indices()
    return scaled
