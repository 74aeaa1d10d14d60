"""The aligned distance between two stacks of parts (eq. 1-2; AlignedReID, Zhang et al., 2017).

Training passes `torch` as the array module and serving passes `numpy`.
"""

from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray


def chord[Array: Any](cosine: Array, xp: ModuleType = np) -> Array:
    """Euclidean distance between unit vectors. The floor keeps the root's gradient finite."""
    distance: Array = xp.sqrt(xp.clip(2 - 2 * cosine, 1e-12, None))
    return distance


def part_costs[Array: Any](cosine: Array, xp: ModuleType = np) -> Array:
    """Eq. 1, from the cosines between parts: tanh(d / 2) is (e^d − 1) / (e^d + 1)."""
    costs: Array = xp.tanh(chord(cosine, xp) / 2)
    return costs


def aligned_distance[Array: Any](cosine: Array, xp: ModuleType = np) -> Array:
    """Mean cost per step of the cheapest down-or-right path through [..., P, P] part cosines.

    Every path has 2P − 1 steps, so the result lies in [0, 1) for any P. A crop's distance to itself is
    not zero: a path cannot follow the diagonal.
    """
    total: Array = _path_totals(part_costs(cosine, xp), xp)[-1][-1] / (2 * cosine.shape[-1] - 1)
    return total


def alignment_path(cosine: NDArray[np.float32]) -> list[tuple[int, int]]:
    """The cells of the cheapest path through one [P, P] matrix, from the head down."""
    totals = _path_totals(part_costs(cosine), np)
    path = [(len(totals) - 1, len(totals) - 1)]
    while path[-1] != (0, 0):
        i, j = path[-1]
        before = [cell for cell in ((i - 1, j), (i, j - 1)) if min(cell) >= 0]
        path.append(min(before, key=lambda cell: totals[cell[0]][cell[1]]))
    return path[::-1]


def _path_totals(costs: Any, xp: ModuleType) -> list[list[Any]]:
    """Eq. 2. The loops run over parts only; each cell holds the whole batch."""
    rows: list[list[Any]] = []
    for i in range(costs.shape[-2]):
        row: list[Any] = []
        for j in range(costs.shape[-1]):
            before = xp.minimum(rows[-1][j], row[-1]) if i and j else rows[-1][j] if i else row[-1] if j else 0
            row.append(before + costs[..., i, j])
        rows.append(row)
    return rows
