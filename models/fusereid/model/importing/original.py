"""Someone else's model, run as its maker would run it: the reference that an import is checked against."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from fusereid.errors import FusereidError
from fusereid.machine.cores import usable_cores
from fusereid.model.embedder import full_batches, open_session
from fusereid.model.features import Floats
from fusereid.model.imaging import MID_GREY, Pixels, Size
from fusereid.model.importing.graphs import read_onnx
from fusereid.model.importing.outputs import Shape, choose
from fusereid.model.importing.preparation import Channels, Numbers, Preparation, Range, range_shown_by

USUAL_SIZE = (256, 128)
_INPUT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.UINT8)


@dataclass(frozen=True)
class Options:
    """What the user says of a model. The rest is read from its graph, or has a default."""

    size: Size | None = None
    channels: Channels = "rgb"
    range: Range | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    output: str | None = None
    parts: str | None = None


class Original:
    def __init__(self, path: Path, options: Options) -> None:
        self.name, self.model = path.name, read_onnx(path)
        graph = self.model.graph
        if any(node.op_type == "NonMaxSuppression" for node in graph.node):
            raise FusereidError("it is a detector: it picks among boxes. A re-ID model gives a vector for a crop")
        if len(graph.input) != 1:
            names = ", ".join(value.name for value in graph.input)
            raise FusereidError(f"it has {len(graph.input)} inputs ({names}), and the crops can be the only one")
        self._read_input(options.size)
        self._settle_preparation(options)
        try:
            self._session = open_session(self.model.SerializeToString(), usable_cores())
        except Exception as error:
            raise FusereidError(f"ONNX Runtime cannot load it: {error}") from None
        results = self._run(np.full((self.batch, *self.size, 3), MID_GREY, np.uint8), self.preparation, None)
        shapes = {value.name: self._shape_of(result) for value, result in zip(graph.output, results, strict=True)}
        self.outputs = choose(shapes, self.size, options.output, options.parts)

    @property
    def takes_bytes(self) -> bool:
        return self.input_type == TensorProto.UINT8

    def vectors(self, pixels: Pixels, preparation: Preparation | None = None) -> list[Floats]:
        """For each of `outputs`: [crops, vectors, dimensions], of whatever length the model gives them."""
        names = [output.name for output in self.outputs]
        runs = [self._run(each, preparation or self.preparation, names) for each in full_batches(pixels, self.batch)]
        return [
            np.concatenate([output.vectors(results[place]) for results in runs])[: len(pixels)]
            for place, output in enumerate(self.outputs)
        ]

    def _read_input(self, size: Size | None) -> None:
        tensor = self.model.graph.input[0].type.tensor_type
        sides = [max(side.dim_value, 0) for side in tensor.shape.dim] or [0] * 4  # Zero where it is free.
        self.input_type: int = tensor.elem_type
        self.channels_last = sides[-1] == 3 and sides[1:2] != [3]
        if len(sides) != 4 or not (self.channels_last or sides[1] in (0, 3)) or self.input_type not in _INPUT_TYPES:
            found = helper.printable_type(self.model.graph.input[0].type)
            shape = "×".join(str(side or "any") for side in sides)
            raise FusereidError(
                f"its input is {shape} of {found}, and not a batch of colour pictures in floats or bytes"
            )
        self.batch = sides[0] or 1
        height, width = sides[1:3] if self.channels_last else sides[2:]
        wanted = size or USUAL_SIZE
        self.size: Size = height or wanted[0], width or wanted[1]
        self.size_guessed = not (size or (height and width))
        if size and size != self.size:
            raise FusereidError(
                f"its graph fixes the height and width at {height or 'any'}x{width or 'any'}, not --size"
            )

    def _settle_preparation(self, options: Options) -> None:
        self.shown = range_shown_by(self.model.graph)
        """The range of the plain pixels that the graph takes, if it shows that."""
        unsaid = options.mean in (None, (0,), (0, 0, 0)) and options.std in (None, (1,), (1, 1, 1))
        range = options.range or (self.shown if unsaid else None)
        self.preparation = Preparation.settle(options.channels, range, options.mean, options.std)
        if self.takes_bytes and not (unsaid and range == "0-255"):
            raise FusereidError("it takes plain bytes, so leave out --range, --mean and --std")

    def _run(self, batch: Pixels, preparation: Preparation, names: list[str] | None) -> list[Any]:
        images = preparation.apply(batch).astype(helper.tensor_dtype_to_np_dtype(self.input_type))
        images = np.ascontiguousarray(images if self.channels_last else images.transpose(0, 3, 1, 2))
        try:
            return list(self._session.run(names, {self.model.graph.input[0].name: images}))
        except Exception as error:
            advice = "; give its own size as --size" if self.size_guessed else ""
            raise FusereidError(f"it fails on crops of {self.size[0]}x{self.size[1]}{advice}: {error}") from None

    def _shape_of(self, result: Any) -> Shape:
        """Some exporters squeeze a batch of one away."""
        shape = np.shape(result) if isinstance(result, np.ndarray) and result.dtype.kind in "fiu" else ()
        return shape[1:] if shape[:1] == (self.batch,) else shape if self.batch == 1 else ()
