"""Asking about people of whom half are not in the gallery, to see whether the probabilities are honest."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fusereid.model.bundle import Manifest
from fusereid.model.features import Features, Floats, Integers
from fusereid.search.site import SHORTLIST, Ranked, Site
from fusereid_training.evaluation.metrics import Labels
from fusereid_training.evaluation.searching import LabelledGallery

CONFIDENT = 0.9
BINS = 10
DRAWS, QUERIES_PER_DRAW = 6, 100
"""Galleries drawn, and the most queries of present people put to each. As many absent ones are put."""


class Trial(NamedTuple):
    site: Site
    ranked: Ranked
    absent: bool
    right: bool
    """Whether the top result is the person asked for."""


def trials(
    manifest: Manifest,
    stand_ins: Features,
    queries: tuple[Features, Labels],
    gallery: tuple[Features, Labels],
    size: int | None = None,
    correct: bool = True,
) -> Iterator[Trial]:
    """`size` cuts each gallery down to a random few. A query never sees its own person in its own camera."""
    (asking, asked), (features, labels) = queries, gallery
    source = np.random.default_rng(0)
    people = np.unique(asked.people[asked.matchable(labels)])
    for _ in range(DRAWS):
        gone = source.permutation(people)[: len(people) // 2]
        rows = np.sort(source.permutation(np.flatnonzero(~np.isin(labels.people, gone)))[:size])
        kept = LabelledGallery.of(manifest, features[rows], labels[rows], stand_ins, correct)
        present = source.permutation(asked.matchable(kept.labels))[:QUERIES_PER_DRAW]
        absent = source.permutation(np.flatnonzero(np.isin(asked.people, gone)))[: len(present)]
        for row in (*present[: len(absent)], *absent):
            same = kept.labels.people == asked.people[row]
            hidden = same & (kept.labels.cameras == asked.cameras[row])
            found, ranked = kept.search(kept.site.ask(asking[row : row + 1]), SHORTLIST, hidden)
            yield Trial(kept.site, ranked, not same.any(), same[found[ranked.ranking.order[0]]])


def held_back(asked: Labels, labels: Labels, source: np.random.Generator) -> tuple[Integers, Integers]:
    """For a gallery that is linked: the rows that it keeps, and the queries to put to it.

    Half of the people are absent. Each of the others is asked for from one camera, whose crops of them are left out.
    """
    rows = source.permutation(asked.matchable(labels))
    rows = source.permutation(rows[np.unique(asked.people[rows], return_index=True)[1]])
    camera = np.full(max(asked.people.max(), labels.people.max()) + 2, -1)  # The last place is that of `NOBODY`.
    camera[asked.people[rows]] = asked.cameras[rows]
    gone = np.isin(labels.people, asked.people[rows[: len(rows) // 2]]) | (labels.cameras == camera[labels.people])
    return np.flatnonzero(~gone), rows


@dataclass(frozen=True)
class Outcomes:
    """Of each trial's top result."""

    chance: Floats
    absent: NDArray[np.bool_]
    right: NDArray[np.bool_]

    @classmethod
    def of(cls, tried: Iterator[Trial]) -> Self | None:
        """None without a calibration, or without two people to ask for."""
        rows = [
            (chances[0], trial.absent, trial.right)
            for trial in tried
            if (chances := trial.site.probability(trial.ranked)) is not None
        ]
        return cls(*map(np.array, zip(*rows, strict=True))) if rows else None

    def reliability(self) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.intp]]:
        """For each band of probability that holds any: its mean, the share that were right, and their number."""
        _, band, counts = np.unique(
            (self.chance * BINS).astype(int).clip(max=BINS - 1), return_inverse=True, return_counts=True
        )
        return np.bincount(band, self.chance) / counts, np.bincount(band, self.right) / counts, counts

    def figures(self) -> dict[str, float]:
        """Percentages, but for the calibration error."""
        said, was, counts = self.reliability()
        confident = self.chance >= CONFIDENT
        return {
            "absent, matched": round(100 * float(confident[self.absent].mean()), 1),
            "present, found": round(100 * float((confident & self.right)[~self.absent].mean()), 1),
            "calibration error": round(float(np.average(np.abs(said - was), weights=counts)), 3),
        }
