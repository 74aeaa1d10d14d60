"""Whether a picture shows enough to be judged at all, and whether some of the person is missing from it."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from fusereid.model.features import Floats
from fusereid.model.imaging import Pixels

CELLS = 16
"""Across and down: few enough that noise and the grain of a floor average out."""
EMPTY, CLEAR = 3, 6
"""Detail, in levels of 255. Blanks and slivers have under 1, and ordinary crops about 20."""
ONE_HUE, COLOURED = 1, 3
"""Colour, in levels of 255. Grey has none, and 99 of 100 ordinary crops have 3 or more."""
BLANK, HALF, WHOLE = 1, 0.5, 0.85
"""A row of cells with less detail is blank. A picture is full with this share of other rows, and empty with half."""
BARRED, VARIED = 0.15, 0.3
"""The share of the detail across that changes with the height. It is over a third in 99 of 100 ordinary crops."""


class Legibility(NamedTuple):
    """Each runs from 0 to 1, which an ordinary crop has. Of two pictures, the greater shows more."""

    detail: float = 1
    fullness: float = 1
    """A picture loses this by having no colour, blank bands as under a mask, or upright bars as behind a railing."""


ORDINARY = Legibility()


def legibility(crop: Pixels) -> Legibility:
    height, width, _ = crop.shape
    rows = _averages(height) @ crop.reshape(height, -1).astype(np.float32)
    cells = _averages(width) @ rows.reshape(CELLS, width, -1)
    down, across = _bends(cells), _bends(cells.swapaxes(0, 1))
    varied = 1 - float(_bends(cells.mean(0)).mean() / (across.mean() + 1e-6))
    filled = np.count_nonzero(across.mean((0, 2)) > BLANK) / CELLS
    return Legibility(
        _share(min(float(down.mean()), float(across.mean())), EMPTY, CLEAR),
        _share(_colour(cells), ONE_HUE, COLOURED) * _share(filled, HALF, WHOLE) * _share(varied, BARRED, VARIED),
    )


def _share(value: float, none: float, whole: float) -> float:
    return min(1, max(0, (value - none) / (whole - none)))


def _bends(cells: Floats) -> Floats:
    """How far each cell departs from an even gradient along the first axis."""
    bends: Floats = np.abs(cells[2:] + cells[:-2] - 2 * cells[1:-1])
    return bends


def _colour(cells: Floats) -> float:
    """How far its colours lie from one line, such as that from black to white."""
    colours = cells.reshape(-1, 3)
    colours = colours - colours.mean(0)
    variances = np.linalg.eigvalsh(colours.T @ colours).clip(0) / len(colours)
    return math.sqrt(variances[0] + variances[1])


@cache
def _averages(length: int) -> Floats:
    """[cells, length]: the matrix that averages a line of pixels into cells. Resizing takes several times as long."""
    weights: Floats = np.eye(CELLS, dtype=np.float32).repeat(length, 1).reshape(CELLS, length, CELLS).sum(2) / length
    return weights
