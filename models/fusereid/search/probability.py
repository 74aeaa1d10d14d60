"""From a distance to the chance that two crops show the same person."""

import math

import numpy as np

from fusereid.model.calibration import Calibration
from fusereid.model.features import Floats

PRIOR_CROPS = 20
"""A gallery of about this many crops is half believed: so few may all be the person sought."""
NEAREST_STRANGERS = 0.6
"""A median under this share of the usual one is of a gallery that is mostly the person sought."""
SPARSENESS = 0.02
"""Below the fitted size, the nearest stranger's share moves out by this much each time the gallery shrinks e-fold."""


def median(distances: Floats) -> float:
    return float(np.sort(distances)[len(distances) // 2])


def probability(curve: Calibration, distance: Floats, gallery_size: int, sampled: Floats) -> Floats:
    """`sampled` are the distances from the query to crops spread over the gallery."""
    stranger = curve.stranger
    if len(sampled):
        stranger += (median(sampled) - stranger) * len(sampled) / (len(sampled) + PRIOR_CROPS)
    share = distance / max(stranger, NEAREST_STRANGERS * curve.stranger)
    crowding = math.log(max(1, gallery_size) / curve.gallery_size)
    power = 1 if crowding > 0 else min(1, -curve.slope * SPARSENESS)
    odds = curve.intercept + curve.slope * share - power * crowding
    chance: Floats = (1 + np.tanh(odds / 2)) / 2
    return chance
