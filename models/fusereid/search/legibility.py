"""Whether a picture shows enough to be judged at all."""

from collections.abc import Sequence

import numpy as np

from fusereid.model.imaging import Pixels

CLEAR = 4
"""Grey levels by which a person differs from what lies to either side."""


def legibility(crops: Sequence[Pixels] | Pixels) -> float:
    """From 0 for a blank to 1 for an ordinary crop. Several crops show as much as the best of them."""
    return min(1, max(float(np.std(crop[::4, ::4, 1], axis=1).mean()) for crop in crops) / CLEAR)
