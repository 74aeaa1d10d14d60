"""Stored crops, as the search sees them."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fusereid.model.features import Features, Floats, Integers

UNKNOWN = 0


class Probe(NamedTuple):
    """What to shortlist the stored embeddings by."""

    vector: Floats
    """The candidates are those nearest to this."""
    uncorrected: Floats
    """The query with its camera's look, as a stored crop of it would be."""


@dataclass(frozen=True)
class Candidates:
    """Cameras, sightings and people are numbers that are only compared with each other."""

    features: Features
    """As stored: not corrected."""
    cameras: Integers
    sightings: Integers
    """Shared by the crops of one sighting or track, and by no others in any camera. `UNKNOWN` joins nothing."""
    people: Integers
    """Shared by the crops that a user labelled as one person. `UNKNOWN` joins nothing."""

    @classmethod
    def bare(cls, features: Features, cameras: Integers | None = None) -> Self:
        """Crops of which nothing else is known."""
        unknown = np.full(len(features), UNKNOWN)
        return cls(features, unknown if cameras is None else cameras, unknown, unknown)

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))
