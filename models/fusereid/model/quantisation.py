"""The int8 model for CPUs."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process

from fusereid.model.embedder import full_batches
from fusereid.model.features import Floats
from fusereid.model.graph_tuning import backbone_nodes
from fusereid.model.imaging import Pixels

LARGEST = 64
"""The size of the largest 7-bit weight."""


def quantise(model: bytes, sample: Pixels) -> bytes:
    """Turn the backbone into int8, with ranges taken from `sample`. The small heads stay float."""
    with tempfile.TemporaryDirectory() as folder:
        original, prepared, result = (Path(folder, f"{name}.onnx") for name in ("float", "prepared", "int8"))
        original.write_bytes(model)
        # Without this step most convolutions stay float. A model in fp16 is widened by one pass and folded by the next.
        for source in (original, prepared):
            quant_pre_process(source, prepared, skip_symbolic_shape=True)
        graph = onnx.load(prepared).graph
        quantization.quantize_static(
            prepared,
            result,
            _Batches(sample, graph.input[0].type.tensor_type.shape.dim[0].dim_value or 8),
            nodes_to_quantize=[node.name for node in backbone_nodes(graph)],
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            # 7-bit weights: without VNNI, sums of 8-bit products saturate silently.
            reduce_range=True,
            # The mean of each batch's extremes, so that one outlier does not coarsen every crop.
            extra_options={"CalibMovingAverage": True},
        )
        quantised = onnx.load(result)
    exact, stored = ({tensor.name: tensor for tensor in each.initializer} for each in (graph, quantised.graph))
    for name in (node.input[1] for node in graph.node if node.op_type == "Conv"):
        if name not in exact or len(exact[name].dims) != 4:
            continue
        steps = numpy_helper.to_array(exact[name]) / numpy_helper.to_array(stored[f"{name}_scale"]).reshape(-1, 1, 1, 1)
        tensor = stored[f"{name}_quantized"]
        tensor.CopyFrom(numpy_helper.from_array(round_kernels(steps), tensor.name))
    return bytes(quantised.SerializeToString())


def round_kernels(weights: Floats) -> NDArray[np.int8]:
    """Round [outputs, inputs, height, width] weights so that each kernel keeps its sum (SQuant; Guo et al., 2022).

    Neighbouring inputs are alike, so their errors then cancel. A 1×1 convolution keeps the sum over its inputs.
    """
    kernels = weights.reshape(len(weights), -1, weights[0, 0].size if weights[0, 0].size > 1 else weights.shape[1])
    remainders, whole = kernels % 1, np.floor(kernels)
    raised = (-remainders).argsort().argsort() < remainders.sum(-1, keepdims=True).round()
    rounded: NDArray[np.int8] = (whole + raised).clip(-LARGEST, LARGEST).astype(np.int8).reshape(weights.shape)
    return rounded


class _Batches(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, sample: Pixels, size: int) -> None:
        self._batches = ({"pixels": batch} for batch in full_batches(sample, size))

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._batches, None)
