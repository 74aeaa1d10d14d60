"""The server's search over features held in memory, for scoring and fitting. It needs no torch."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fusereid.model.bundle import Manifest
from fusereid.model.features import Features, Integers
from fusereid.search.candidates import Candidates
from fusereid.search.site import SAMPLE, Query, Ranked, Site, spread_over
from fusereid_training.evaluation.metrics import Labels


class Answer(NamedTuple):
    rows: Integers
    """Every row that is not hidden, nearest first. The first few were the shortlist."""
    ranked: Ranked

    def orders(self) -> tuple[Integers, Integers]:
        """The whole gallery, best first, without and with the re-rank. Past the shortlist, the index's order stands."""
        ranking = self.ranked.ranking
        best, rest = self.rows[ranking.order], self.rows[len(ranking.order) :]
        by_global = best[np.argsort(ranking.global_distance, kind="stable")]
        return np.concatenate([by_global, rest]), np.concatenate([best, rest])


@dataclass(frozen=True)
class LabelledGallery:
    """The search is told the cameras, and never the people."""

    site: Site
    labels: Labels
    crops: Candidates

    @classmethod
    def of(
        cls, manifest: Manifest, features: Features, labels: Labels, stand_ins: Features, correct: bool = True
    ) -> Self:
        crops = Candidates.bare(features, labels.cameras)
        sample = crops[spread_over(len(crops), SAMPLE)]
        return cls(Site.fit(manifest, len(crops), sample, stand_ins, correct), labels, crops)

    def search(self, query: Query, count: int, hidden: NDArray[np.bool_] | None = None) -> Answer:
        rows = np.argsort(-(self.crops.features.embeddings @ query.probe.vector))
        rows = rows if hidden is None else rows[~hidden[rows]]
        return Answer(rows, self.site.rank(query, self.crops[rows[:count]]))
