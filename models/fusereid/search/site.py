"""Searching in the light of what a gallery shows of its site: the one search, for the server and for evaluation.

A query flows one way, and the caller does the fetching:

    query = site.ask(features, legibility(pixels))
    ranked = site.rank(query, shortlist(query.probe))
    if expand:
        query = site.expand(ranked, expand)
        ranked = site.rank(query, shortlist(query.probe))
    chances = site.probability(ranked, nearby)
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fusereid.model.bundle import Manifest
from fusereid.model.features import Features, Floats, Integers
from fusereid.search.camera_looks import CameraLooks
from fusereid.search.candidates import Candidates
from fusereid.search.probability import probability
from fusereid.search.ranking import Ranking, rank

SAMPLE = 2048
"""Crops, spread evenly over a gallery, that a site is known by."""
STRANGERS = 96
SHORTLIST = 100
"""Crops re-ranked for a query, unless it asks for more."""


def spread_over(count: int, most: int) -> Integers:
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


@dataclass(frozen=True)
class Query:
    features: Features
    """What results are ranked by: corrected, and perhaps expanded."""
    probe: Floats
    """What to shortlist the stored embeddings by."""
    own: Features
    """Never expanded. An expanded query is flattered by the results that it is made of, so this one judges them."""
    legibility: float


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
    size: int
    """Crops in the gallery."""
    looks: CameraLooks | None
    strangers: Features

    @classmethod
    def fit(
        cls, manifest: Manifest, size: int, sample: Candidates, stand_ins: Features | None, correct: bool = True
    ) -> Self:
        """`stand_ins` are the model's, from `stand_ins.py`. Only probabilities need them."""
        looks = CameraLooks.fit(sample.features, sample.cameras) if correct else None
        strangers = sample.features[spread_over(len(sample), STRANGERS)]
        return cls(manifest, size, looks, looks.remove(strangers) if looks else strangers)

    def ask(self, crops: Features, legibility: float = 1) -> Query:
        """One or more crops of one person, as a query."""
        features = self.corrected(crops.pooled().as_stored())
        return Query(features, self._probe(features), features, legibility)

    def rank(self, query: Query, candidates: Candidates) -> Ranked:
        corrected = self.corrected(candidates.features)
        return Ranked(query, candidates, corrected, rank(query.features, corrected, self.manifest.aligned_weight))

    def expand(self, ranked: Ranked, count: int) -> Query:
        """The query joined by that many of its best results, to be asked again (Chum et al., 2007)."""
        features = Features.join([ranked.query.own, ranked.corrected[ranked.ranking.order[:count]]]).pooled()
        return replace(ranked.query, features=features, probe=self._probe(features))

    def probability(self, ranked: Ranked, nearby: Ranked) -> Floats | None:
        """In the ranking's order. None if the bundle has no calibration.

        `nearby` is the unexpanded query's ranking of its `SHORTLIST` nearest in the whole gallery, with no filter and
        no grouping. For a plain query, that is `ranked` itself.
        """
        if self.manifest.calibration is None:
            return None
        query, distance = ranked.query, ranked.ranking.distance
        if query.own is not query.features:
            own = rank(query.own, ranked.corrected, self.manifest.aligned_weight)
            distance = own.distance[own.order.argsort()][ranked.ranking.order]
        sampled = self.stranger_distances(query.own)
        return probability(self.manifest.calibration, distance, self.size, sampled) * query.legibility

    def stranger_distances(self, query: Features) -> Floats:
        return rank(query, self.strangers, self.manifest.aligned_weight).distance

    def corrected(self, features: Features) -> Features:
        return self.looks.remove(features) if self.looks else features

    def _probe(self, query: Features) -> Floats:
        embedding: Floats = query.embeddings[0]
        return self.looks.probe(embedding) if self.looks else embedding
