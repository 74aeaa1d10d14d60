"""The server's search over features held in memory, for scoring and fitting. It needs no torch."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fusereid.model.bundle import Manifest
from fusereid.model.features import Features, Floats, Integers
from fusereid.search.site import SAMPLE, Answer, Site, spread_over
from fusereid_training.evaluation.metrics import Labels


@dataclass(frozen=True)
class LabelledGallery:
    site: Site
    labels: Labels
    embeddings: Floats
    corrected: Features

    @classmethod
    def of(cls, manifest: Manifest, features: Features, labels: Labels, correct: bool = True) -> Self:
        sample = spread_over(len(features), SAMPLE)
        site = Site.fit(manifest, len(features), features[sample], labels.cameras[sample], correct)
        return cls(site, labels, features.embeddings, site.corrected(features))

    def search(
        self, query: Features, count: int, expand: int = 0, hidden: NDArray[np.bool_] | None = None
    ) -> Answer[Integers]:
        """`found` is every row that is not `hidden`, nearest first, and the ranking is of the first `count`."""

        def nearest(probe: Floats) -> tuple[Integers, Features]:
            order = np.argsort(-(self.embeddings @ probe))
            order = order if hidden is None else order[~hidden[order]]
            return order, self.corrected[order[:count]]

        return self.site.search(query, nearest, expand)


def orders(answer: Answer[Integers]) -> tuple[Integers, Integers]:
    """The whole gallery, best first, without and with the re-rank. Past the shortlist, the index's order stands."""
    ranking = answer.ranking
    best, rest = answer.found[ranking.order], answer.found[len(ranking.order) :]
    by_global = best[np.argsort(ranking.global_distance, kind="stable")]
    return np.concatenate([by_global, rest]), np.concatenate([best, rest])
