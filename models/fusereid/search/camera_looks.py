"""Taking the cameras' own look (light, colour, background) out of features.

A camera's look is its mean feature, and the directions in which its crops vary more or less than other cameras' do.
Both are damped in queries and gallery alike (nuisance attribute projection; Solomonoff et al., 2005), so a query need
not say which camera took it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fusereid.model.features import Features, Floats, Integers, unit

SAME_PERSON = 0.65
"""The cosine above which two crops of one camera are counted as one person."""
FEWEST_PEOPLE = 12
"""The mean of fewer people is more those people than it is the camera."""
CROPS_PER_CAMERA = 512
DIRECTIONS = 24
"""A direction that has the energy e, weighed by the two strengths below, is scaled by (1 + e)^−½."""
MEAN_STRENGTH = 500
SPREAD_STRENGTH = 1_000_000
CHANCE_MARGIN = 3
"""Spreads count only where they differ by this many times what seeing different people would explain."""


@dataclass(frozen=True)
class CameraLooks:
    """Each array is [1 or parts, directions, dimensions]: orthogonal rows u, for the map x − Σ (x · u) u."""

    embeddings: Floats
    parts: Floats
    cameras: int
    """How many it was fitted on."""

    @classmethod
    def fit(cls, sample: Features, cameras: Integers) -> Self | None:
        """None unless some camera has seen enough people."""
        embeddings, parts, weights = [], [], []
        names, counts = np.unique(cameras, return_counts=True)
        for camera in names[counts >= FEWEST_PEOPLE]:
            rows = np.flatnonzero(cameras == camera)
            crops = sample[rows[:: -(-len(rows) // CROPS_PER_CAMERA)]]
            # A person counts once, however many crops show them.
            shares = 1 / (crops.embeddings @ crops.embeddings.T > SAME_PERSON).sum(1, dtype=np.float32).clip(1)
            if shares.sum() >= FEWEST_PEOPLE:
                embeddings.append(crops.embeddings[None])
                parts.append(crops.parts.swapaxes(0, 1))
                weights.append(shares)
        return cls(_directions(embeddings, weights), _directions(parts, weights), len(weights)) if weights else None

    def remove(self, features: Features) -> Features:
        parts = _damped(features.parts.swapaxes(0, 1), self.parts).swapaxes(0, 1)
        return Features(unit(_damped(features.embeddings, self.embeddings[0])), unit(parts))

    def probe(self, corrected: Floats) -> Floats:
        """What to search uncorrected embeddings with, to find those nearest to `corrected` once they are corrected."""
        return unit(_damped(corrected, self.embeddings[0]))


def _directions(vectors: list[Floats], weights: list[Floats]) -> Floats:
    """Of each camera: [1 or parts, crops, dimensions], and what share of a person each crop is."""
    people = np.array([shares.sum() for shares in weights])
    means, spreads = [], []
    for crops, shares, count in zip(vectors, weights, people, strict=True):
        means.append(shares @ crops / count)
        centred = crops - means[-1][:, None]
        spreads.append(centred.swapaxes(1, 2) * (shares / count) @ centred)
    usual = np.average(spreads, 0, people)
    unusual = np.stack(spreads) - usual
    chance = usual * np.trace(usual, axis1=1, axis2=2)[:, None, None] * (len(people) - 1) / people.sum()
    excess, axes = np.linalg.eigh(np.average(unusual @ unusual, 0, people) - CHANCE_MARGIN * chance)
    varying = (axes * np.sqrt(SPREAD_STRENGTH * excess.clip(0))[:, None])[..., -DIRECTIONS:].swapaxes(1, 2)
    looks = np.concatenate([MEAN_STRENGTH**0.5 * np.stack(means, 1), varying], 1)
    _, sizes, axes = np.linalg.svd(looks, full_matrices=False)
    taken = 1 - (1 + sizes**2) ** -0.5
    directions: Floats = (np.sqrt(taken)[..., None] * axes)[:, :DIRECTIONS]
    return directions


def _damped(vectors: Floats, directions: Floats) -> Floats:
    """The result is laid out in memory as `vectors` are, which spares each query a copy of its shortlist."""
    looks = np.matmul(vectors @ directions.swapaxes(-1, -2), directions, out=np.empty_like(vectors))
    damped: Floats = np.subtract(vectors, looks, out=looks)
    return damped
