"""How alike two people look on this site, learnt from its own links."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fusereid.linking.merging import Pairs
from fusereid.model.features import Features, Floats, Integers, unit
from fusereid.search.crowd import STRICTNESS
from fusereid.search.site import Site, spread_over

SAMPLE, MOST_PAIRS = 1024, 8192
SAME_PERSON = 0.5
"""The likeness above which two sightings count as one person, while strangers are being measured."""
FEWEST_PEOPLE, USUAL_SPREAD = 16, 0.15
"""With fewer people nothing is learnt, and strangers' likeness is taken to vary by this much."""
DIMENSIONS, REDUCED_FROM = 160, 512
"""Vectors are cut down to their main axes, once there are this many sightings to find those in."""
SHRINKAGE, PRIOR_PEOPLE = 0.15, 64
"""Added to each direction's spread within a person, in units of the mean spread: more if few people were linked."""


@dataclass(frozen=True)
class Metric:
    centre: Floats
    matrix: Floats | None
    floor: float
    """The cosine between two strangers."""
    spread: float
    """How much their likeness varies."""
    people: int
    """About how many the site has seen."""
    links: int = 0
    """Between cameras, that it was learnt from."""

    @classmethod
    def fit(
        cls,
        site: Site,
        stand_ins: Features | None,
        looks: NDArray[Any],
        identities: Integers,
        spoilage: Floats,
        links: Pairs,
    ) -> Self:
        """`looks` are sightings' embeddings as stored, and `links` join one person's in different cameras."""
        rows, width = spread_over(len(looks), SAMPLE), looks.shape[1]
        sample, known = unit(looks[rows]), identities[rows]
        cosines = sample @ sample.T
        flawed = STRICTNESS * np.minimum.outer(*[spoilage[rows]] * 2)
        # The least alike pairs are strangers, unless the site has seen one person only. The stand-ins bound that case.
        most = _strangers(stand_ins.embeddings)[0] if stand_ins else 0
        floor = min(float(np.quantile(cosines, 0.05)) + 1.5 * USUAL_SPREAD, float(np.median(cosines)), most)
        plain = cls(np.zeros(width, np.float32), None, floor, USUAL_SPREAD, 0)
        alike = (plain.likeness(cosines) > SAME_PERSON + flawed) | ((known == known[:, None]) & (known != 0))
        crowd = sample[~np.tril(alike, -1).any(1)]
        if len(crowd) < FEWEST_PEOPLE:
            return replace(plain, people=len(crowd))
        people = max(len(crowd), len(np.unique(identities)))

        matrix, centre = np.eye(width, dtype=np.float32), crowd.mean(0)
        if site.looks:
            matrix -= site.looks.embeddings[0].T @ site.looks.embeddings[0]
        if len(looks) >= REDUCED_FROM and width > 2 * DIMENSIONS:
            matrix = matrix @ _main_axes((sample - centre) @ matrix, 2 * DIMENSIONS)
        if len(links[0]):
            first, second = (ends[spread_over(len(ends), MOST_PAIRS)] for ends in links)
            # At full length, the difference of one wrong link would be damped until those two people looked alike.
            differences = unit((unit(looks[first]) - unit(looks[second])) @ matrix)
            spreads, axes = np.linalg.eigh(differences.T @ differences)
            shrinkage = SHRINKAGE + PRIOR_PEOPLE / len(np.unique(identities[first]))
            matrix = matrix @ (axes * (spreads / max(spreads.mean(), 1e-9) + shrinkage) ** -0.5)
        if len(looks) >= REDUCED_FROM:
            matrix = matrix @ _main_axes(
                (unit(looks[spread_over(len(looks), 4 * SAMPLE)]) - centre) @ matrix, DIMENSIONS
            )
        return cls(centre, matrix, *_strangers(unit((crowd - centre) @ matrix)), people, len(links[0]))

    def __call__(self, embeddings: NDArray[Any]) -> Floats:
        centred = unit(embeddings) - self.centre
        return centred if self.matrix is None else unit(centred @ self.matrix)

    def likeness(self, cosines: Floats) -> Floats:
        """Zero for the usual stranger, and one for a copy."""
        likeness: Floats = (cosines - np.float32(self.floor)) / np.float32(1 - self.floor)
        return likeness

    def evidence(self, cosines: Floats) -> Floats:
        """By how many of their standard deviations this is more alike than strangers are."""
        evidence: Floats = np.arctanh(self.likeness(cosines).clip(-0.999, 0.999)) / np.float32(self.spread)
        return evidence

    @property
    def luck(self) -> float:
        """The evidence that the likeliest of this many strangers has by chance."""
        return math.sqrt(2 * math.log(max(self.people, 10)))


def _strangers(vectors: Floats) -> tuple[float, float]:
    """Their usual cosine, and the spread of their likeness, which is the usual one until many have been seen."""
    usual, high = np.quantile((vectors @ vectors.T)[np.triu_indices(len(vectors), 1)], (0.5, 0.84))
    floor = min(float(usual), 0.95)
    spread = (len(vectors) * float(high - usual) / (1 - floor) + FEWEST_PEOPLE * USUAL_SPREAD) / (
        len(vectors) + FEWEST_PEOPLE
    )
    return floor, min(max(spread, 0.08), 0.25)


def _main_axes(vectors: Floats, count: int) -> Floats:
    axes: Floats = np.linalg.eigh(vectors.T @ vectors)[1][:, -count:]
    return axes
