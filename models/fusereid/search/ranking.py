"""Ordering a shortlist: the one ranking, for the server and for evaluation."""

from dataclasses import dataclass

import numpy as np

from fusereid.model.features import Features, Floats, Integers
from fusereid.search.alignment import aligned_distance, chord


@dataclass(frozen=True)
class Ranking:
    """Best first. `order` holds positions in the shortlist, and the distances follow that order."""

    order: Integers
    distance: Floats
    global_distance: Floats
    local_distance: Floats


def part_cosines(query: Features, candidates: Features) -> Floats:
    """[candidates, candidate's part, query's part], as one matrix product."""
    count, parts, dimensions = candidates.parts.shape
    cosines: Floats = candidates.parts.reshape(-1, dimensions) @ query.parts[0].T
    return cosines.reshape(count, parts, parts)


def rank(query: Features, candidates: Features, aligned_weight: float) -> Ranking:
    """Order candidates by global distance + weight × aligned distance from a single query."""
    global_distance = chord(candidates.embeddings @ query.embeddings[0])
    local_distance = aligned_distance(part_cosines(query, candidates))
    distance = global_distance + np.float32(aligned_weight) * local_distance
    order = np.argsort(distance, kind="stable")
    return Ranking(order, distance[order], global_distance[order], local_distance[order])
