"""The other people that a result is judged against, each counted once."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fusereid.model.features import Floats, Integers
from fusereid.search.camera_looks import SAME_PERSON
from fusereid.search.candidates import UNKNOWN, Candidates

MOST_PEOPLE = 512
"""Every query is compared with each of them."""
STRICTNESS = 0.7
"""Spoilt strangers are alike, so two spoilt crops need a higher cosine to count as one person."""
STRANGERS, LOOKALIKES = slice(2, None), slice(5, 25)
"""Of the crowd, nearest first. The very nearest may be the person sought, in views too unlike to be joined."""
LOOKALIKE_WEIGHT = 2
"""A flaw brings the best stranger nearer by about twice what it does the lookalikes."""
PRIOR_PEOPLE = 2
"""This many strangers are half believed."""
CROPS_PER_PERSON = 20
"""The most that one person adds to a gallery's size. More would be frames that show nothing new."""


@dataclass(frozen=True)
class Crowd:
    embeddings: Floats
    """One for each person."""
    lookalikes: float
    """The usual cosine between one of them and their lookalikes."""
    size: float
    """Of the gallery, in crops, less the repeated frames of each person."""

    @classmethod
    def of(cls, sample: Candidates, embeddings: Floats, spoilage: Floats, crops: int) -> Self:
        """`embeddings` are the sample's, corrected, and `crops` is the number in the whole gallery."""
        cosines = embeddings @ embeddings.T
        alike = cosines > SAME_PERSON + STRICTNESS * np.minimum.outer(spoilage, spoilage)
        labelled = sample.people != UNKNOWN
        same = np.where(labelled & labelled[:, None], _shared(sample.people), alike | _shared(sample.sightings))
        np.fill_diagonal(same, False)
        first, company = np.flatnonzero(~np.tril(same).any(1)), same.sum(1)
        first = np.random.default_rng(0).permutation(first)[:MOST_PEOPLE]
        # Each sampled crop stands for those passed over, unless its company shows that they are the same person.
        most = np.where(company, CROPS_PER_PERSON / (1 + company), np.inf)
        size = float(np.minimum(crops / max(1, len(sample)), most).sum())
        nearest = np.sort(cosines[np.ix_(first, first)])[:, -2::-1][:, LOOKALIKES]
        return cls(embeddings[first], float(np.median(nearest.mean(1))) if nearest.size else 1, size)

    def likeness(self, query: Floats, spoilage: float) -> float:
        """The cosine to expect between this query and a stranger.

        It is that of the median stranger, and more if the query's lookalikes are nearer than is usual here. The query's
        `spoilage` is doubted elsewhere, so that much of the median is left out.
        """
        cosines = np.sort(self.embeddings @ query)[::-1]
        strangers, lookalikes = cosines[STRANGERS], cosines[LOOKALIKES]
        if not len(strangers):
            return 0
        excess = max(0, lookalikes.mean() - self.lookalikes) if len(lookalikes) else 0
        median = max(0, strangers[len(strangers) // 2] - max(0, spoilage))
        likeness = min(1, float(median + LOOKALIKE_WEIGHT * excess))
        return likeness * len(strangers) / (len(strangers) + PRIOR_PEOPLE)


def _shared(numbers: Integers) -> NDArray[np.bool_]:
    shared: NDArray[np.bool_] = (numbers == numbers[:, None]) & (numbers != UNKNOWN)
    return shared
