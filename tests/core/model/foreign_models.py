"""Small ONNX models in the shapes that other projects export, and what they should give, worked out in NumPy."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fusereid.model.features import unit

SIZE = (32, 16)
MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])
node = helper.make_node


def kernel(width):
    return np.random.default_rng(0).normal(0, 0.1, (width, 3, 8, 8)).astype(np.float32)


def feature_map(images, width=12):
    """Of prepared [crops, height, width, 3] images: [crops, channels, rows, columns]."""
    patches = images.reshape(len(images), -1, 8, images.shape[2] // 8, 8, 3)
    return np.einsum("nrycxk,okyx->norc", patches, kernel(width)).clip(0)


def embeddings(images, width=12):
    return unit(feature_map(images, width).mean((2, 3)))


def save(
    path,
    before=(),
    after=(),
    outputs=("vector",),
    shape=("batch", 3, *SIZE),
    kind=np.float32,
    width=12,
    opset=17,
    inputs=(),
    constants=None,
    **storage,
):
    """input → `before` → images → map → pooled → vector → `after`"""
    constants = {"kernel": kernel(width)} | (constants or {})
    nodes = [
        *(before or [node("Cast", ["input"], ["images"], to=onnx.TensorProto.FLOAT)]),
        node("Conv", ["images", "kernel"], ["edges"], strides=[8, 8], doc_string="/home/maker/model.py"),
        node("Relu", ["edges"], ["map"]),
        node("GlobalAveragePool", ["map"], ["pooled"]),
        node("Flatten", ["pooled"], ["vector"]),
        *after,
    ]
    weights = [numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items()]
    ins = [helper.make_tensor_value_info("input", helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape), *inputs]
    if opset < 9:
        ins += [helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in weights]
    graph = helper.make_graph(nodes, "made", ins, [onnx.ValueInfoProto(name=name) for name in outputs], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=3 if opset < 9 else 8)
    onnx.save(onnx.shape_inference.infer_shapes(model), path, **storage)
    return path
