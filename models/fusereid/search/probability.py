"""From a distance to the chance that two crops show the same person."""

import math

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fusereid.model.features import Floats

PRIOR_CROPS = 20
"""A gallery of about this many crops is half believed: so few may all be the person sought."""
NEAREST_STRANGERS = 0.6
"""A median under this share of the usual one is of a gallery that is mostly the person sought."""
SPARSENESS = 0.02
"""Below the fitted size, the nearest stranger's share moves out by this much each time the gallery shrinks e-fold."""


def median(distances: Floats) -> float:
    return float(np.sort(distances)[len(distances) // 2])


class Calibration(BaseModel):
    """A logistic curve over a distance as a share of that to the gallery's median stranger."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    intercept: float
    slope: float
    gallery_size: int = Field(gt=0)
    """The size of the gallery that it was fitted on."""
    stranger: float = Field(gt=0)
    """The usual distance to a stranger, which stands in for those that a small gallery lacks."""

    def probability(self, distance: Floats, gallery_size: int, sampled: Floats) -> Floats:
        """`sampled` are the distances from the query to crops spread over the gallery."""
        stranger = self.stranger
        if len(sampled):
            stranger += (median(sampled) - stranger) * len(sampled) / (len(sampled) + PRIOR_CROPS)
        share = distance / max(stranger, NEAREST_STRANGERS * self.stranger)
        crowding = math.log(max(1, gallery_size) / self.gallery_size)
        power = 1 if crowding > 0 else min(1, -self.slope * SPARSENESS)
        odds = self.intercept + self.slope * share - power * crowding
        chance: Floats = (1 + np.tanh(odds / 2)) / 2
        return chance
