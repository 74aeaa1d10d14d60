"""Changes made to a bundle's ONNX graph as it is loaded, to suit the device."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def tuned(model: bytes, half: bool = False) -> bytes:
    proto = onnx.load_model_from_string(model)
    _normalise_by_rows(proto.graph)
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
            tensor.CopyFrom(numpy_helper.from_array(np.tile(numpy_helper.to_array(tensor), (width, 1)), tensor.name))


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
