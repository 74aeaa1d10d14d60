"""Taking the cameras' own look (light, colour, background) out of features.

Each camera's mean feature is its look. The directions that those means span are damped in queries and gallery alike
(nuisance attribute projection; Solomonoff et al., 2005), so a query need not say which camera took it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fusereid.features import Features, Floats, Integers, unit

SAME_PERSON = 0.65
"""The cosine above which two crops of one camera are counted as one person."""
FEWEST_PEOPLE = 12
"""The mean of fewer people is more those people than it is the camera."""
CROPS_PER_CAMERA = 200
DIRECTIONS = 16
STRENGTH = 500
"""A direction along which the means have energy e is scaled by (1 + STRENGTH · e)^−½."""


@dataclass(frozen=True)
class CameraLooks:
    """Each field is [1 or parts, directions, dimensions]: orthogonal rows u, for the map x − Σ (x · u) u."""

    embeddings: Floats
    parts: Floats

    @classmethod
    def fit(cls, sample: Features, cameras: Integers) -> Self | None:
        """None unless some camera has seen enough people."""
        means = []
        names, counts = np.unique(cameras, return_counts=True)
        for camera in names[counts >= FEWEST_PEOPLE]:
            rows = np.flatnonzero(cameras == camera)
            crops = sample[rows[:: -(-len(rows) // CROPS_PER_CAMERA)]]
            # A person counts once, however many crops show them.
            shares = 1 / (crops.embeddings @ crops.embeddings.T > SAME_PERSON).sum(1, dtype=np.float32).clip(1)
            if shares.sum() >= FEWEST_PEOPLE:
                shares /= shares.sum()
                means.append((shares @ crops.embeddings, np.tensordot(shares, crops.parts, 1)))
        if not means:
            return None
        embeddings, parts = map(np.stack, zip(*means, strict=True))
        return cls(_directions(embeddings[None]), _directions(parts.swapaxes(0, 1)))

    def remove(self, features: Features) -> Features:
        parts = _damped(features.parts.swapaxes(0, 1), self.parts).swapaxes(0, 1)
        return Features(unit(_damped(features.embeddings, self.embeddings[0])), unit(np.ascontiguousarray(parts)))

    def probe(self, corrected: Floats) -> Floats:
        """What to search uncorrected embeddings with, to find those nearest to `corrected` once they are corrected."""
        return unit(_damped(corrected, self.embeddings[0]))


def _directions(means: Floats) -> Floats:
    _, sizes, axes = np.linalg.svd(means, full_matrices=False)
    taken = 1 - (1 + STRENGTH * sizes**2) ** -0.5
    directions: Floats = (np.sqrt(taken)[..., None] * axes)[:, :DIRECTIONS]
    return directions


def _damped(vectors: Floats, directions: Floats) -> Floats:
    return vectors - vectors @ directions.swapaxes(-1, -2) @ directions
