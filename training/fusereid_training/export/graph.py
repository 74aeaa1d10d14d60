"""The float ONNX graph: raw pixels in, unit embeddings and parts out."""

import logging
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional

from fusereid_training.network.fused import FusedNetwork


class Exported(nn.Module):
    def __init__(self, network: FusedNetwork, embedding: nn.Module, parts: nn.Module) -> None:
        super().__init__()
        self.network, self.embedding, self.parts = network, embedding, parts

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.network(pixels)
        embedding = self.embedding(functional.normalize(outputs.descriptor, dim=-1))
        parts = self.parts(functional.normalize(outputs.parts, dim=-1))
        return functional.normalize(embedding, dim=-1), functional.normalize(parts, dim=-1)


def to_onnx(model: Exported) -> onnx.ModelProto:
    example = torch.zeros(2, *model.network.settings.size, 3, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            model.eval(),
            (example,),
            input_names=["pixels"],
            output_names=["embeddings", "parts"],
            dynamic_shapes=({0: "batch"},),
            external_data=False,
            verbose=False,
        )
    assert program is not None
    proto: onnx.ModelProto = program.model_proto
    # The exporter attaches stack traces, which hold the paths of the machine that trained.
    graph = proto.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        item.ClearField("metadata_props")
    return proto


def halve_storage(model: onnx.ModelProto) -> bytes:
    """Store the convolution weights in 16 bits. ONNX Runtime widens them once, at load, and runs fp32."""
    small = onnx.ModelProto()
    small.CopyFrom(model)
    for weight in small.graph.initializer:
        if len(weight.dims) == 4 and weight.data_type == onnx.TensorProto.FLOAT:
            name, stored = weight.name, f"{weight.name}.half"
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).astype(np.float16), stored))
            small.graph.node.insert(0, helper.make_node("Cast", [stored], [name], to=onnx.TensorProto.FLOAT))
    return bytes(small.SerializeToString())
