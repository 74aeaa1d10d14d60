"""Giving someone else's graph the interface of our own: `pixels` in, unit `embeddings` and `parts` out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from fusereid.model.importing.graphs import constants, keep, sources, upstream, within
from fusereid.model.importing.original import Original
from fusereid.model.importing.outputs import Output

_INNER = "original/"
_NUDGE = np.float32(1e-15)
"""Gives a direction to a vector of zeros, and is lost in any other."""


def wrappings(original: Original) -> Iterator[onnx.ModelProto]:
    """From the fastest to the surest. Only running them tells which are right."""
    yield _pruned(_wrap(original, "batch"))
    freed = _wrap(original, "batch")
    _free_reshapes(freed.graph, original.batch)
    yield _pruned(freed)
    yield _pruned(_wrap(original, original.batch))


class _Writer:
    """Adds nodes. They are of kinds that mean the same in every opset, so the model keeps the one that it has."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph

    def add(self, kind: str, *inputs: Any, out: str | None = None, **attributes: Any) -> str:
        """An input is a value's name, or a constant."""
        names = [each if isinstance(each, str) else self.constant(np.asarray(each)) for each in inputs]
        name = f"{kind}_{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(kind, names, [out or name], name, **attributes))
        return out or name

    def constant(self, values: NDArray[Any]) -> str:
        name = f"constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def prepare(self, original: Original) -> None:
        """Channels go first at once: arithmetic on three colours at a time is slow."""
        images = self.add("Transpose", "pixels", perm=[0, 3, 1, 2])
        if original.preparation.channels == "bgr":
            images = self.add("Gather", images, original.preparation.order, axis=1)
        if not original.takes_bytes:
            mean, std = original.preparation.in_bytes[..., None, None]
            images = self.add("Div", self.add("Sub", self.add("Cast", images, to=TensorProto.FLOAT), mean), std)
        if original.channels_last:
            images = self.add("Transpose", images, perm=[0, 2, 3, 1])
        self.add("Cast", images, to=original.input_type, out=_INNER + original.model.graph.input[0].name)

    def finish(self, output: Output, name: str, shape: tuple[int, ...]) -> None:
        values = self.add("Reshape", self.add("Cast", _INNER + output.name, to=TensorProto.FLOAT), [-1, *output.shape])
        values = self.add("Transpose", values, perm=output.batch_axes)
        if (places := output.sides[2]) > 1:
            values = self.add("MatMul", values, np.full((places, 1), 1 / places, np.float32))
        values = self.add("Add", self.add("Reshape", values, [-1, *shape]), _NUDGE)
        self.add("LpNormalization", values, axis=-1, out=name)


def _wrap(original: Original, batch: int | str) -> onnx.ModelProto:
    model, inner = onnx.ModelProto(), _inner_graph(original)
    model.CopyFrom(original.model)
    graph = model.graph
    for field in ("node", "input", "output", "initializer", "sparse_initializer", "value_info"):
        graph.ClearField(field)
    graph.name = "imported"
    writer = _Writer(graph)
    writer.prepare(original)
    graph.node.extend(inner.node)
    graph.initializer.extend(inner.initializer)
    graph.sparse_initializer.extend(inner.sparse_initializer)

    embedding, *parts = original.outputs
    shapes = {"embeddings": embedding.sides[1:2], "parts": parts[0].sides[:2] if parts else (1, 1)}
    for output, name in zip(original.outputs, shapes, strict=False):
        writer.finish(output, name, shapes[name])
    if not parts:  # The number 1 for each crop: all are then at an aligned distance of zero.
        zeros = writer.add("MatMul", "embeddings", np.zeros((embedding.sides[1], 1), np.float32))
        writer.add("Reshape", writer.add("Add", zeros, np.float32(1)), [-1, 1, 1], out="parts")
    graph.input.append(helper.make_tensor_value_info("pixels", TensorProto.UINT8, [batch, *original.size, 3]))
    for name, shape in shapes.items():
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, *shape]))
    return model


def _inner_graph(original: Original) -> onnx.GraphProto:
    """Under names that cannot clash with the wrapping's."""
    graph = onnx.GraphProto()
    graph.CopyFrom(original.model.graph)
    for number, node in enumerate(graph.node):
        node.name = f"{_INNER}{node.op_type}_{number}"
    for piece in within(graph):
        if isinstance(piece, onnx.NodeProto):
            for names in (piece.input, piece.output):
                names[:] = [name and _INNER + name for name in names]
        elif isinstance(piece, onnx.ValueInfoProto | TensorProto):
            piece.name = _INNER + piece.name
    return graph


def _pruned(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without what no output needs, such as a classifier."""
    graph = model.graph
    needed = upstream([output.name for output in graph.output], sources(graph))
    keep(graph.node, {node.name for node in graph.node if needed.intersection(node.output)})
    keep(graph.initializer, needed)
    return model


def _free_reshapes(graph: onnx.GraphProto, batch: int) -> None:
    """Take the batch size out of the shapes that tracing or simplifying has turned into constants."""
    shapes, made_from, writer = constants(graph), sources(graph), _Writer(graph)
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[1] in shapes and "pixels" in upstream(node.input[:1], made_from):
            shape = shapes[node.input[1]].copy()
            if shape.size and shape[0] > 0 and (shape[0] == batch or -1 not in shape):
                shape[0] = 0 if -1 in shape else -1  # Zero copies the input's side, and −1 takes what is left.
                node.input[1] = writer.constant(shape)
                node.ClearField("attribute")  # Its only one, `allowzero`, would take that zero as a size.
