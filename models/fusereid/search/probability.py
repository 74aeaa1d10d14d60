"""From a distance to the chance that two crops show the same person."""

import math
from typing import NamedTuple

import numpy as np

from fusereid.model.calibration import Calibration
from fusereid.model.features import Floats

SPARSENESS = 0.02
"""In a gallery e times smaller than the fitted one, the nearest stranger lies this share of the way further off."""
FEWEST_CROPS = 100
"""Smaller galleries count as this size: the person asked for may be any passer-by."""
SUREST = 0.3
"""Lying more than this share inside even odds proves nothing more, so a copy of a spoilt crop is still in doubt."""


class Evidence(NamedTuple):
    """For each result."""

    distance: Floats
    """Enlarged by as much as this query's strangers lie nearer than is usual."""
    doubt: Floats


def log_odds(curve: Calibration, evidence: Evidence, gallery_size: float) -> Floats:
    crowding = math.log(max(FEWEST_CROPS, gallery_size) / max(FEWEST_CROPS, curve.gallery_size))
    power = 1 if crowding > 0 else min(1, -curve.slope * SPARSENESS)
    odds = curve.intercept + curve.slope * evidence.distance / curve.stranger - power * crowding
    doubted: Floats = np.minimum(odds, -curve.slope * SUREST) + curve.slope * evidence.doubt
    return doubted


def probability(curve: Calibration, evidence: Evidence, gallery_size: float) -> Floats:
    return chance(log_odds(curve, evidence, gallery_size))


def chance(odds: Floats) -> Floats:
    """From log-odds."""
    chances: Floats = (1 + np.tanh(odds / 2)) / 2
    return chances
