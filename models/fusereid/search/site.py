"""Searching in the light of what a gallery shows of its site: the one search, for the server and for evaluation.

A query flows one way, and the caller does the fetching:

    query = site.ask(features, legibility(pixels))
    ranked = site.rank(query, shortlist(query.probe))
    if expand:
        query = site.expand(ranked, expand)
        ranked = site.rank(query, shortlist(query.probe))
    chances = site.probability(ranked)
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fusereid.model.bundle import Manifest
from fusereid.model.features import Features, Floats, Integers
from fusereid.search.camera_looks import CameraLooks
from fusereid.search.candidates import Candidates, Probe
from fusereid.search.crowd import Crowd
from fusereid.search.flaws import doubt, spoilage, usual_sameness
from fusereid.search.legibility import ORDINARY, Legibility
from fusereid.search.probability import Evidence, probability
from fusereid.search.ranking import Ranking, rank

SAMPLE = 2048
"""Crops, spread evenly over a gallery, that a site is known by."""
SHORTLIST = 100
"""Crops re-ranked for a query, unless it asks for more."""


def spread_over(count: int, most: int) -> Integers:
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


@dataclass(frozen=True)
class Query:
    features: Features
    """What results are ranked by: corrected, and perhaps expanded."""
    probe: Probe
    own: Features
    """Never expanded. An expanded query is flattered by the results that it is made of, so this one judges them."""
    legibility: Legibility


@dataclass(frozen=True)
class Ranked:
    query: Query
    candidates: Candidates
    corrected: Features
    """The candidates' features, in their order."""
    ranking: Ranking


@dataclass(frozen=True)
class Site:
    manifest: Manifest
    looks: CameraLooks | None
    crowd: Crowd
    usual_sameness: float

    @classmethod
    def fit(
        cls, manifest: Manifest, size: int, sample: Candidates, stand_ins: Features | None, correct: bool = True
    ) -> Self:
        """`size` counts the gallery's crops. Without the model's `stand_ins`, every probability is too low."""
        looks = CameraLooks.fit(sample.features, sample.cameras) if correct else None
        corrected = looks.remove(sample.features) if looks else sample.features
        usual = usual_sameness(stand_ins) if stand_ins else 0
        return cls(manifest, looks, Crowd.of(sample, corrected.embeddings, spoilage(corrected, usual), size), usual)

    def ask(self, crops: Features, legibility: Legibility = ORDINARY) -> Query:
        """One or more crops of one person, as a query."""
        features = self.corrected(pooled := crops.pooled().as_stored())
        return Query(features, Probe(self._probe(features), pooled.embeddings[0]), features, legibility)

    def rank(self, query: Query, candidates: Candidates) -> Ranked:
        corrected = self.corrected(candidates.features)
        return Ranked(query, candidates, corrected, rank(query.features, corrected, self.manifest.aligned_weight))

    def expand(self, ranked: Ranked, count: int) -> Query:
        """The query joined by that many of its best results, to be asked again (Chum et al., 2007)."""
        features = Features.join([ranked.query.own, ranked.corrected[ranked.ranking.order[:count]]]).pooled()
        return replace(ranked.query, features=features, probe=ranked.query.probe._replace(vector=self._probe(features)))

    def evidence(self, ranked: Ranked) -> Evidence:
        """In the ranking's order. No result's depends on the others, so filters and grouping change nothing."""
        query, order, distance = ranked.query.own, ranked.ranking.order, ranked.ranking.distance
        if query is not ranked.query.features:
            own = rank(query, ranked.corrected, self.manifest.aligned_weight)
            distance = own.distance[own.order.argsort()][order]
        likeness = self.crowd.likeness(query.embeddings[0], spoilage(query, self.usual_sameness)[0])
        doubts = doubt(query, ranked.corrected, self.usual_sameness, ranked.query.legibility.fullness)
        return Evidence(distance / math.sqrt(1 - likeness), doubts[order])

    def probability(self, ranked: Ranked) -> Floats | None:
        """In the ranking's order. None if the bundle has no calibration."""
        if (curve := self.manifest.calibration) is None:
            return None
        return probability(curve, self.evidence(ranked), self.crowd.size) * ranked.query.legibility.detail

    def corrected(self, features: Features) -> Features:
        return self.looks.remove(features) if self.looks else features

    def _probe(self, query: Features) -> Floats:
        embedding: Floats = query.embeddings[0]
        return self.looks.probe(embedding) if self.looks else embedding
