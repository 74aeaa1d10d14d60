"""The pixels that a model expects: what the user says of them, what its graph shows, and the defaults."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import onnx
from numpy.typing import NDArray

from fusereid.errors import FusereidError
from fusereid.model.imaging import Pixels
from fusereid.model.importing.graphs import constants

Channels = Literal["rgb", "bgr"]
Range = Literal["0-1", "0-255"]
Numbers = tuple[float, ...]
"""One for all channels, or one for each, in the model's order."""
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_REARRANGING = ("Cast", "Identity", "Transpose", "Gather", "Slice", "Resize")
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


@dataclass(frozen=True)
class Preparation:
    """The model is given (pixel − mean) / std, of pixels in this range and order."""

    channels: Channels
    range: Range
    mean: Numbers = (0,)
    std: Numbers = (1,)

    @classmethod
    def usual(cls, channels: Channels) -> Self:
        mean, std = (each if channels == "rgb" else each[::-1] for each in IMAGENET)
        return cls(channels, "0-1", mean, std)

    @classmethod
    def settle(cls, channels: Channels, range: Range | None, mean: Numbers | None, std: Numbers | None) -> Self:
        if mean is None and std is None:
            return cls(channels, range) if range else cls.usual(channels)
        if mean is None or std is None:
            raise FusereidError("give --mean and --std together")
        if {len(mean), len(std)} - {1, 3} or not np.isfinite([*mean, *std]).all() or min(std) <= 0:
            raise FusereidError("--mean and --std each take one number or three, and those of --std are above zero")
        return cls(channels, range or ("0-255" if max(*mean, *std) > 1 else "0-1"), mean, std)

    def __str__(self) -> str:
        """As the options that ask for it."""
        mean, std = (",".join(f"{number:g}" for number in each) for each in (self.mean, self.std))
        numbers = "" if (mean, std) == ("0", "1") else f" --mean {mean} --std {std}"
        return f"--channels {self.channels} --range {self.range}{numbers}"

    @property
    def order(self) -> list[int]:
        return [0, 1, 2] if self.channels == "rgb" else [2, 1, 0]

    @property
    def in_bytes(self) -> NDArray[np.float32]:
        """[mean or deviation, channel], for pixels of 0 to 255."""
        numbers = np.array([np.broadcast_to(each, 3) for each in (self.mean, self.std)], np.float64)
        return (numbers * (255 if self.range == "0-1" else 1)).astype(np.float32)

    def apply(self, pixels: Pixels) -> NDArray[Any]:
        mean, std = self.in_bytes
        prepared: NDArray[Any] = (pixels[..., self.order] - mean) / std
        return prepared

    def flipped(self) -> Self:
        return type(self)("bgr" if self.channels == "rgb" else "rgb", self.range, self.mean[::-1], self.std[::-1])

    def rescaled(self) -> list[Self]:
        """At the other common scales."""
        common = [self.usual(self.channels), type(self)(self.channels, "0-1"), type(self)(self.channels, "0-255")]
        return [each for each in common if not np.allclose(each.in_bytes, self.in_bytes, 0.05)]


def range_shown_by(graph: onnx.GraphProto) -> Range | None:
    """The plain pixels that a graph takes, if its input is bytes or if it begins by normalising them itself."""
    if graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8:
        return "0-255"
    numbers, value = constants(graph), graph.input[0].name
    ends = np.array([0.0, 1.0])  # What has become of these two values so far.
    read_by = {name: node for node in graph.node if node.op_type != "Shape" for name in node.input}
    while node := read_by.pop(value, None):
        if node.op_type in _ARITHMETIC and all(name == value or name in numbers for name in node.input):
            ends = _ARITHMETIC[node.op_type](*(ends if name == value else numbers[name].mean() for name in node.input))
        elif node.op_type not in _REARRANGING:
            break
        value = node.output[0]
    gain = ends[1] - ends[0]
    if 0 < gain < 0.05 or (gain > 0 and -ends[0] > 50 * gain):
        return "0-255"
    return "0-1" if gain > 50 or 0.3 * gain < -ends[0] < 0.7 * gain else None
