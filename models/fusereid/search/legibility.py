"""Whether a picture shows enough to be judged at all."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from fusereid.model.imaging import Pixels

GRID = (16, 16)
"""Coarse enough that noise and the grain of a floor average out."""
EMPTY, CLEAR = 3, 6
"""Detail, in levels of 255. Blanks and slivers have under 1, and ordinary crops about 20."""


def legibility(crops: Sequence[Pixels] | Pixels) -> float:
    """From 0 for a blank to 1 for an ordinary crop. Several crops of one person show as much as the best of them."""
    return min(1, max(0, (max(map(_detail, crops)) - EMPTY) / (CLEAR - EMPTY)))


def _detail(crop: Pixels) -> float:
    """How far the picture departs from an even gradient, across or down, whichever is less."""
    cells = np.asarray(Image.fromarray(crop).resize(GRID, Image.Resampling.BOX), np.float32)
    return min(float(np.abs(np.diff(cells, 2, axis)).mean()) for axis in (0, 1))
