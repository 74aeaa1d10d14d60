"""The int8 model for CPUs."""

import tempfile
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.shape_inference import quant_pre_process

from fusereid.graph_tuning import backbone_nodes
from fusereid.imaging import Pixels


def quantise(model: bytes, sample: Pixels) -> bytes:
    """Turn the backbone into int8, with ranges taken from `sample`. The small heads stay float."""
    with tempfile.TemporaryDirectory() as folder:
        original, prepared, result = (Path(folder, f"{name}.onnx") for name in ("float", "prepared", "int8"))
        original.write_bytes(model)
        # Without this step most convolutions stay float.
        quant_pre_process(original, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            result,
            _Batches(sample),
            nodes_to_quantize=[node.name for node in backbone_nodes(onnx.load(prepared).graph)],
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            per_channel=True,
            # 7-bit weights: without VNNI, sums of 8-bit products saturate silently.
            reduce_range=True,
            # The mean of each batch's extremes, so that one outlier does not coarsen every crop.
            extra_options={"CalibMovingAverage": True},
        )
        return result.read_bytes()


class _Batches(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, sample: Pixels) -> None:
        self._batches = ({"pixels": sample[start : start + 8]} for start in range(0, len(sample), 8))

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._batches, None)
