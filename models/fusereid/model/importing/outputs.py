"""Which of a model's outputs describe the person, and how they are laid out."""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fusereid.errors import FusereidError
from fusereid.model.features import Floats
from fusereid.model.imaging import Size

Shape = tuple[int, ...]
"""Of what one crop gives."""
MOST_PARTS = 32
MOST_DIMENSIONS = 16384
_STRIDES = (2, 4, 8, 14, 16, 32)
_DETECTED = re.compile("box|detect|^dets$", re.IGNORECASE)


@dataclass(frozen=True)
class Output:
    """A crop's values are put in `shape`, reordered by `axes` to [vectors, dimensions, places], and averaged."""

    name: str
    shape: Shape
    axes: Shape = (0, 1, 2)

    @classmethod
    def embedding(cls, name: str, shape: Shape, size: Size) -> Self:
        """A vector, or a feature map with its channels first or last."""
        if 1 < math.prod(shape) == max(shape, default=1) <= MOST_DIMENSIONS:
            return cls(name, (1, max(shape), 1))
        if len(shape) == 3 and shape[0] > 4 and _is_grid(shape[1:], size):
            return cls(name, (1, shape[0], shape[1] * shape[2]))
        if len(shape) == 3 and shape[2] > 4 and _is_grid(shape[:2], size):
            return cls(name, (1, shape[0] * shape[1], shape[2]), (0, 2, 1))
        raise FusereidError(
            f"its output {_listed({name: shape})} is neither one vector for a crop nor a feature map. "
            "It may be a detector, or a model for some other task"
        )

    @classmethod
    def parts(cls, name: str, shape: Shape) -> Self:
        """The shorter side counts the parts."""
        sides = [side for side in shape if side > 1]
        if len(sides) != 2 or min(sides) > MOST_PARTS:
            raise FusereidError(f"--parts {_listed({name: shape})} is not a stack of 2 to {MOST_PARTS} vectors")
        return cls(name, (*sides, 1), (0, 1, 2) if sides[0] <= sides[1] else (1, 0, 2))

    @property
    def sides(self) -> Shape:
        """Vectors, dimensions and places."""
        return tuple(self.shape[axis] for axis in self.axes)

    @property
    def batch_axes(self) -> list[int]:
        return [0, *(axis + 1 for axis in self.axes)]

    def vectors(self, values: NDArray[Any]) -> Floats:
        """[crops, vectors, dimensions]"""
        found: Floats = values.astype(np.float32).reshape(-1, *self.shape).transpose(self.batch_axes).mean(-1)
        return found


def choose(shapes: dict[str, Shape], size: Size, output: str | None, parts: str | None) -> list[Output]:
    """The embedding, and then the parts if there are any. What is in doubt is asked for, and not guessed."""
    if not output and list(shapes) == ["embeddings", "parts"]:  # A graph from a bundle.
        output, parts = "embeddings", parts or ("parts" if math.prod(shapes["parts"]) > 1 else None)
    for name in (output, parts):
        if name and name not in shapes:
            raise FusereidError(f"it has no output {name}, only {_listed(shapes)}")
    others = [name for name in shapes if name != parts] or list(shapes)
    if not output and any(_DETECTED.search(name) or shapes[name][1:] == (4,) for name in others):
        raise FusereidError(f"it gives {_listed(shapes)}, as a detector does. A re-ID model gives a vector for a crop")
    if not output and len(others) > 1:
        raise FusereidError(
            f"it has the outputs {_listed(shapes)}. Name the features, and not a classifier's logits, with --output"
        )
    embedding = Output.embedding(name := output or others[0], shapes[name], size)
    if not output and embedding.sides[2] > 1 and size[0] <= size[1]:
        raise FusereidError(
            f"it gives the grid {_listed(shapes)} for a picture that is not upright, as a detector does. "
            f"If that is a feature map to be averaged, say so with --output {name}"
        )
    return [embedding, Output.parts(parts, shapes[parts])] if parts else [embedding]


def _is_grid(sides: Shape, size: Size) -> bool:
    return any(np.abs(np.divide(size, stride) - sides).max() < 1 for stride in _STRIDES)


def _listed(shapes: dict[str, Shape]) -> str:
    return ", ".join(f"{name} ({'×'.join(map(str, shape)) or 1})" for name, shape in shapes.items())
