"""Changes made to a bundle's ONNX graph as it is loaded, to suit the device."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def tuned(model: bytes, half: bool = False) -> bytes:
    proto = onnx.load_model_from_string(model)
    _normalise_by_rows(proto.graph)
    _fold_stem(proto.graph)
    if half:
        _halve_backbone(proto.graph)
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


def _fold_stem(graph: onnx.GraphProto) -> None:
    """Run an int8 ResNet's first convolution on four pixels as twelve channels, giving two outputs at a time.

    The result is the same, and the fast integer kernel does not take three channels.
    """
    constants = {tensor.name: tensor for tensor in graph.initializer}
    made_by = {name: node for node in graph.node for name in node.output}
    read_by = {name: node for node in graph.node for name in node.input}
    convolve = next(node for node in graph.node if node.op_type == "Conv")
    quantise = read_by[convolve.output[0]]
    if quantise.op_type != "QuantizeLinear":
        return
    entry = made_by[made_by[convolve.input[0]].input[0]]
    images = next(value for value in graph.value_info if value.name == entry.input[0])
    height, width = (side.dim_value for side in images.type.tensor_type.shape.dim[2:])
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
    for name, shape in (("folding", [0, 0, -1, 12]), ("unfolding", [0, 0, -1, len(weights)])):
        graph.initializer.append(numpy_helper.from_array(np.array(shape, np.int64), name))
    graph.node.extend(
        [
            helper.make_node("Transpose", [images.name], ["images.last"], perm=[0, 2, 3, 1]),
            helper.make_node("Reshape", ["images.last", "folding"], ["folded.last"]),
            helper.make_node("Transpose", ["folded.last"], ["folded"], perm=[0, 3, 1, 2]),
            helper.make_node("Transpose", ["stem"], ["stem.last"], perm=[0, 2, 3, 1]),
            helper.make_node("Reshape", ["stem.last", "unfolding"], ["unfolded"]),
            helper.make_node("Transpose", ["unfolded"], [quantise.output[0]], perm=[0, 3, 1, 2]),
        ]
    )
    entry.input[0], quantise.output[0] = "folded", "stem"


def _replace(tensor: TensorProto, values: np.ndarray) -> None:
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def _halve_backbone(graph: onnx.GraphProto) -> None:
    """Compute the backbone in fp16. The heads stay fp32."""
    nodes = backbone_nodes(graph)
    inside = {name for node in nodes for name in node.output}
    for name in dict.fromkeys(name for node in nodes for name in node.input if name and name not in inside):
        graph.node.append(helper.make_node("Cast", [name], [f"{name}.fp16"], to=TensorProto.FLOAT16))
    last = nodes[-1].output[0]
    graph.node.append(helper.make_node("Cast", [f"{last}.fp16"], [last], to=TensorProto.FLOAT))
    for node in nodes:
        node.input[:] = [name and f"{name}.fp16" for name in node.input]
        node.output[:] = [f"{name}.fp16" for name in node.output]
