"""Searching in the light of what a gallery shows of its site: the one search, for the server and for evaluation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import numpy as np

from fusereid.model.bundle import Manifest
from fusereid.model.features import Features, Floats, Integers
from fusereid.search.camera_looks import CameraLooks
from fusereid.search.ranking import Ranking, rank

Found = TypeVar("Found")
SAMPLE = 2048
"""Crops, spread evenly over a gallery, that a site is known by."""
STRANGERS = 96
SHORTLIST = 100
"""Crops re-ranked for a query, unless it asks for more."""


def spread_over(count: int, most: int) -> Integers:
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


@dataclass(frozen=True)
class Answer(Generic[Found]):
    found: Found
    """Whatever the caller's `nearest` gave with the shortlist."""
    ranking: Ranking
    query: Features
    """Corrected, and never expanded."""
    own_distance: Floats
    """From that query, in the ranking's order. An expanded one is flattered by the results that it is made of."""


@dataclass(frozen=True)
class Site:
    manifest: Manifest
    size: int
    """Crops in the gallery."""
    looks: CameraLooks | None
    strangers: Features

    @classmethod
    def fit(cls, manifest: Manifest, size: int, sample: Features, cameras: Integers, correct: bool = True) -> Self:
        looks = CameraLooks.fit(sample, cameras) if correct else None
        strangers = sample[spread_over(len(sample), STRANGERS)]
        return cls(manifest, size, looks, looks.remove(strangers) if looks else strangers)

    def corrected(self, features: Features) -> Features:
        return self.looks.remove(features) if self.looks else features

    def search(
        self, crops: Features, nearest: Callable[[Floats], tuple[Found, Features]], expand: int = 0
    ) -> Answer[Found]:
        """`nearest` shortlists the gallery's embeddings by a vector, and returns those crops corrected.

        With `expand`, that many of the best results join the query, which is then asked again (Chum et al., 2007).
        """
        weight = self.manifest.aligned_weight
        query = self.corrected(crops.pooled().as_stored())
        found, candidates = nearest(self.probe(query))
        ranking = rank(query, candidates, weight)
        if not expand:
            return Answer(found, ranking, query, ranking.distance)
        expanded = Features.join([query, candidates[ranking.order[:expand]]]).pooled()
        found, candidates = nearest(self.probe(expanded))
        ranking, own = rank(expanded, candidates, weight), rank(query, candidates, weight)
        return Answer(found, ranking, query, own.distance[own.order.argsort()][ranking.order])

    def stranger_distances(self, query: Features) -> Floats:
        return rank(query, self.strangers, self.manifest.aligned_weight).distance

    def probability(self, answer: Answer[Found]) -> Floats | None:
        """In the ranking's order. None if the bundle has no calibration."""
        if self.manifest.calibration is None:
            return None
        sampled = self.stranger_distances(answer.query)
        return self.manifest.calibration.probability(answer.own_distance, self.size, sampled)

    def probe(self, query: Features) -> Floats:
        """What to shortlist uncorrected embeddings by, for a corrected query."""
        embedding: Floats = query.embeddings[0]
        return self.looks.probe(embedding) if self.looks else embedding
