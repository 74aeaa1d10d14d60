import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from fusereid.model.bundle import MODELS
from fusereid.model.graph_tuning import tuned

FLOAT16 = onnx.TensorProto.FLOAT16


def first_layer(size, enlarged):
    """An int8 ResNet as far as its first convolution, which reads three crops at `size` and enlarges them."""
    source = np.random.default_rng(0)
    constants = {
        "mean": np.float32([124, 116, 104]),
        "deviation": np.float32([58, 57, 56]),
        "sides": np.int64([3, 3, *enlarged]),
        "kernel": source.integers(-64, 65, (16, 3, 7, 7), np.int8),
        "kernel_steps": source.uniform(0.001, 0.002, 16).astype(np.float32),
        "step": np.float32(0.02),
        "zero": np.uint8(128),
    }
    nodes = [
        helper.make_node("Cast", ["pixels"], ["floats"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Sub", ["floats", "mean"], ["centred"]),
        helper.make_node("Div", ["centred", "deviation"], ["scaled"]),
        helper.make_node("Transpose", ["scaled"], ["small"], perm=[0, 3, 1, 2]),
        helper.make_node("Resize", ["small", "", "", "sides"], ["large"], mode="linear"),
        helper.make_node("QuantizeLinear", ["large", "step", "zero"], ["bytes"]),
        helper.make_node("DequantizeLinear", ["bytes", "step", "zero"], ["images"]),
        helper.make_node("DequantizeLinear", ["kernel", "kernel_steps"], ["weights"], axis=0),
        helper.make_node("Conv", ["images", "weights"], ["edges"], strides=[2, 2], pads=[3] * 4),
        helper.make_node("QuantizeLinear", ["edges", "step", "zero"], ["out"]),
    ]
    ends = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, shape)]
        for name, shape in (("pixels", ["batch", *size, 3]), ("out", None))
    )
    graph = helper.make_graph(nodes, "stem", *ends, [numpy_helper.from_array(v, k) for k, v in constants.items()])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return onnx.shape_inference.infer_shapes(model).SerializeToString()


@pytest.mark.parametrize(
    ("size", "enlarged"),
    [((128, 64), (192, 96)), ((41, 23), (64, 32)), ((32, 16), (67, 35)), ((64, 32), (64, 48)), ((64, 48), (48, 32))],
)
def test_the_first_layer_gives_what_it_did_at_any_scale(size, enlarged):
    model = first_layer(size, enlarged)
    feed = {"pixels": np.random.default_rng(1).integers(0, 256, (3, *size, 3), np.uint8)}
    plain, fast = (
        onnxruntime.InferenceSession(each, providers=["CPUExecutionProvider"]).run(None, feed)[0].astype(int)
        for each in (model, tuned(model))
    )
    assert plain.std() > 10
    assert np.abs(plain - fast).max() <= 2
    assert np.abs(plain - fast).mean() < 0.4


def test_fp16_takes_in_every_convolution_and_rounds_nothing_in_the_heads(shipped):
    graph = onnx.load_model_from_string(tuned(shipped.read(MODELS["float"]), half=True)).graph
    halved = {node.output[0] for node in graph.node if node.op_type == "Cast" and node.attribute[0].i == FLOAT16}
    halved |= {tensor.name for tensor in graph.initializer if tensor.data_type == FLOAT16}
    assert all(node.input[1] in halved for node in graph.node if node.op_type == "Conv")
    assert {node.op_type for node in graph.node if halved.intersection(node.input)} == {"Cast", "Conv"}
    narrowed = sum(node.op_type == "Cast" and node.attribute[0].i == FLOAT16 for node in graph.node)
    assert narrowed == 1 + sum(node.op_type == "Conv" for node in graph.node)  # The images, and each kernel.
    assert [value.type.tensor_type.elem_type for value in graph.output] == [onnx.TensorProto.FLOAT] * 2
