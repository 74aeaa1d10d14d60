"""Whether a picture shows enough to be judged at all."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from fusereid.model.features import Floats
from fusereid.model.imaging import Pixels

CELLS = 16
"""Across and down: few enough that noise and the grain of a floor average out."""
EMPTY, CLEAR = 3, 6
"""Detail, in levels of 255. Blanks and slivers have under 1, and ordinary crops about 20."""


def legibility(crops: Sequence[Pixels] | Pixels) -> float:
    """From 0 for a blank to 1 for an ordinary crop. Several crops of one person show as much as the best of them."""
    return min(1, max(0, (max(map(_detail, crops)) - EMPTY) / (CLEAR - EMPTY)))


def _detail(crop: Pixels) -> float:
    """How far the picture departs from an even gradient, across or down, whichever is less."""
    height, width, _ = crop.shape
    rows = _averages(height) @ crop.reshape(height, -1).astype(np.float32)
    cells = _averages(width) @ rows.reshape(CELLS, width, -1)
    return min(float(np.abs(each[2:] + each[:-2] - 2 * each[1:-1]).mean()) for each in (cells, cells.swapaxes(0, 1)))


@cache
def _averages(length: int) -> Floats:
    """[cells, length]: the matrix that averages a line of pixels into cells. Resizing takes several times as long."""
    weights: Floats = np.eye(CELLS, dtype=np.float32).repeat(length, 1).reshape(CELLS, length, CELLS).sum(2) / length
    return weights
