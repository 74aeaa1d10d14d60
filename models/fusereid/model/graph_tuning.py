"""Changes made to the ONNX graph of one of our own networks as it is loaded, to suit the device."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

WHOLE_SHARE = 120
"""A pixel's whole share of an enlarged one. It fits in int8, and is exact for the usual scales."""


def tuned(model: bytes, half: bool = False) -> bytes:
    proto = onnx.load_model_from_string(model)
    _normalise_by_rows(proto.graph)
    if any(node.op_type == "QuantizeLinear" for node in proto.graph.node):
        _enlarge_by_rows(proto.graph)
        _fold_stem(proto.graph)
    if half:
        _halve_backbone(proto)
    proto.graph.ClearField("value_info")
    return bytes(proto.SerializeToString())


def backbone_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The convolutions, and the steps between them."""
    nodes, values = [], set[str]()
    for node in graph.node:
        between = node.op_type in ("Relu", "Add", "MaxPool", "AveragePool") and values.issuperset(node.input)
        if node.op_type == "Conv" or between:
            nodes.append(node)
            values.update(node.output)
    return nodes


def _normalise_by_rows(graph: onnx.GraphProto) -> None:
    """Repeat the colours' mean and deviation along a row. Broadcast three at a time, they take a tenth of a run."""
    width = graph.input[0].type.tensor_type.shape.dim[2].dim_value
    names = {next(node for node in graph.node if node.op_type == kind).input[1] for kind in ("Sub", "Div")}
    for tensor in graph.initializer:
        if tensor.name in names:
            _replace(tensor, np.tile(numpy_helper.to_array(tensor), (width, 1)))


def _enlarge_by_rows(graph: onnx.GraphProto) -> None:
    """Widen crops by an integer matrix product, and then heighten them a whole row at a time.

    Resizing three colours at a time takes three times as long.
    """
    first = {node.op_type: node for node in reversed(graph.node)}
    if "Resize" not in first:
        return
    cast, subtract, divide, resize = (first[kind] for kind in ("Cast", "Sub", "Div", "Resize"))
    height, width = _size_of(graph, enlarged := resize.output[0])
    narrow = graph.input[0].type.tensor_type.shape.dim[2].dim_value
    centres = ((np.arange(width) + 0.5) * narrow / width - 0.5).clip(0, narrow - 1)
    shares = (1 - np.abs(np.arange(narrow)[:, None] - centres)).clip(min=0)
    for tensor in graph.initializer:
        if tensor.name in (subtract.input[1], divide.input[1]):
            _replace(tensor, np.tile(WHOLE_SHARE * numpy_helper.to_array(tensor)[0], width))
    widening = np.kron(WHOLE_SHARE * shares, np.eye(3)).round().astype(np.int8)
    graph.initializer.append(numpy_helper.from_array(widening, "widening"))
    _add_shapes(graph, as_rows=[0, 0, 1, -1], tall_height=[height], as_colours=[0, 0, -1, 3])
    graph.node.remove(resize)
    graph.node.remove(first["Transpose"])
    graph.node.extend(
        [
            helper.make_node("Reshape", [cast.input[0], "as_rows"], ["rows"]),
            helper.make_node("MatMulInteger", ["rows", "widening"], ["wide"]),
            helper.make_node("Resize", [divide.output[0], "", "", "tall_height"], ["tall"], mode="linear", axes=[1]),
            helper.make_node("Reshape", ["tall", "as_colours"], ["tall.last"]),
            helper.make_node("Transpose", ["tall.last"], [enlarged], perm=[0, 3, 1, 2]),
        ]
    )
    cast.input[0] = "wide"


def _fold_stem(graph: onnx.GraphProto) -> None:
    """Run an int8 ResNet's first convolution on four pixels as twelve channels, giving two outputs at a time.

    The result is the same, and the fast integer kernel does not take three channels.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    made_by = {name: node for node in graph.node for name in node.output}
    read_by = {name: node for node in graph.node for name in node.input}
    convolve = next(node for node in graph.node if node.op_type == "Conv")
    quantise = read_by[convolve.output[0]]
    entry = made_by[made_by[convolve.input[0]].input[0]]
    height, width = _size_of(graph, images := entry.input[0])
    kernel, *per_output = (constants[name] for value in convolve.input[1:] for name in made_by[value].input)
    if kernel.dims[1:] != [3, 7, 7] or height % 2 or width % 4:
        return
    weights = numpy_helper.to_array(kernel)
    shifted = np.concatenate([np.pad(weights, [(0, 0)] * 3 + [(left, 5 - left)]) for left in (1, 3)])
    _replace(kernel, shifted.reshape(-1, 3, 7, 3, 4).transpose(0, 4, 1, 2, 3).reshape(-1, 12, 7, 3))
    for tensor in per_output:
        if tensor.dims == [len(weights)]:
            _replace(tensor, np.tile(numpy_helper.to_array(tensor), 2))
    convolve.ClearField("attribute")
    convolve.attribute.extend([helper.make_attribute("strides", [2, 1]), helper.make_attribute("pads", [3, 1, 3, 1])])

    # Channels come last in memory, so both changes of shape are free.
    _add_shapes(graph, folding=[0, 0, -1, 12], unfolding=[0, 0, -1, len(weights)])
    graph.node.extend(
        [
            helper.make_node("Transpose", [images], ["images.last"], perm=[0, 2, 3, 1]),
            helper.make_node("Reshape", ["images.last", "folding"], ["folded.last"]),
            helper.make_node("Transpose", ["folded.last"], ["folded"], perm=[0, 3, 1, 2]),
            helper.make_node("Transpose", ["stem"], ["stem.last"], perm=[0, 2, 3, 1]),
            helper.make_node("Reshape", ["stem.last", "unfolding"], ["unfolded"]),
            helper.make_node("Transpose", ["unfolded"], [quantise.output[0]], perm=[0, 3, 1, 2]),
        ]
    )
    entry.input[0], quantise.output[0] = "folded", "stem"


def _size_of(graph: onnx.GraphProto, images: str) -> list[int]:
    value = next(value for value in graph.value_info if value.name == images)
    return [side.dim_value for side in value.type.tensor_type.shape.dim[2:]]


def _add_shapes(graph: onnx.GraphProto, **shapes: list[int]) -> None:
    graph.initializer.extend(numpy_helper.from_array(np.array(shape, np.int64), name) for name, shape in shapes.items())


def _replace(tensor: TensorProto, values: np.ndarray) -> None:
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def _halve_backbone(model: onnx.ModelProto) -> None:
    """Compute the backbone in fp16. The heads stay fp32.

    The converter rounds every value whose type is declared, even between two nodes that it is told to leave alone.
    So it is shown the types of the backbone's values, and no others.
    """
    graph, outputs = model.graph, list(model.graph.output)
    backbone = {node.name: node for node in backbone_nodes(graph)}
    values = {name for node in backbone.values() for name in (*node.input, *node.output) if name}
    graph.ClearField("output")
    graph.ClearField("value_info")
    graph.value_info.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in values)
    others = [node.name for node in graph.node if node.name not in backbone]
    convert_float_to_float16(model, disable_shape_infer=True, node_block_list=others)
    graph.output.extend(outputs)
