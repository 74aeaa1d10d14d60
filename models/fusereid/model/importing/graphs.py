"""Reading an ONNX file, and finding one's way in a graph of unknown make."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, version_converter

from fusereid.errors import FusereidError

OLDEST_OPSET = 7
"""The oldest that ONNX Runtime runs."""
_OTHER_FORMATS = {
    (".pth", ".pt", ".ckpt", ".tar", ".safetensors"): "weights for PyTorch: export the model with torch.onnx.export",
    (".xml", ".bin"): "in OpenVINO's own format: use the ONNX file that it was converted from",
    (".tlt", ".etlt", ".engine", ".plan", ".trt"): "in a format of NVIDIA's own: export the model from TAO as ONNX",
}


def read_onnx(path: Path) -> onnx.ModelProto:
    """The whole model in memory, with only its true inputs, and without the notes that hold its maker's paths."""
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except OSError:
        raise
    except Exception:
        model = onnx.ModelProto()
    if not model.graph.node:
        looks = (f". It looks to be {what}" for suffixes, what in _OTHER_FORMATS.items() if path.suffix in suffixes)
        raise FusereidError(f"it is not an ONNX model{next(looks, ', or it is cut short')}")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise FusereidError(f"its weights are in another file, which must lie whole beside it: {error}") from None
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > onnx.checker.MAXIMUM_PROTOBUF:
        raise FusereidError("it is larger than the 2 GB that one ONNX file can hold")
    for message in within(model):
        for field in {"doc_string", "metadata_props"}.intersection(message.DESCRIPTOR.fields_by_name):
            message.ClearField(field)
    try:
        model = with_opset(model, OLDEST_OPSET)
    except RuntimeError as error:
        raise FusereidError(f"its opset is too old; export it again: {error}") from None
    weights = {tensor.name for tensor in model.graph.initializer}
    keep(model.graph.input, {value.name for value in model.graph.input} - weights)
    model.ir_version = max(model.ir_version, 4)  # Before that, weights had to be listed as inputs.
    return model


def with_opset(model: onnx.ModelProto, least: int) -> onnx.ModelProto:
    old = any(each.domain in ("", "ai.onnx") and each.version < least for each in model.opset_import)
    return version_converter.convert_version(model, least) if old else model


def within(message: Any) -> Iterator[Any]:
    """This piece of a model and every piece inside it, down through the graphs of loops and branches."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type and (field.is_repeated or message.HasField(field.name)):
            value = getattr(message, field.name)
            for each in value if field.is_repeated else [value]:
                yield from within(each)


def keep(items: Any, names: set[str]) -> None:
    for place in reversed(range(len(items))):
        if items[place].name not in names:
            del items[place]


def constants(graph: onnx.GraphProto) -> dict[str, NDArray[Any]]:
    """Those that are small enough to be a shape, or a number for each colour."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            tensors[node.output[0]] = helper.get_attribute_value(node.attribute[0])
    return {name: numpy_helper.to_array(tensor) for name, tensor in tensors.items() if sum(tensor.dims) <= 8}


def sources(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """What each value is directly computed from."""
    found: dict[str, list[str]] = {}
    for node in graph.node:
        read = [name for each in within(node) if isinstance(each, onnx.NodeProto) for name in each.input if name]
        found |= dict.fromkeys(node.output, read)
    return found


def upstream(names: Iterable[str], made_from: dict[str, list[str]]) -> set[str]:
    """These values, and all that they are computed from. Not every file has its nodes in order."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += made_from.get(name, [])
    return found
