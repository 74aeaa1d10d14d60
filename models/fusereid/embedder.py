"""Pixels to features, on ONNX Runtime."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import onnxruntime

from fusereid.bundle import MODELS, Bundle, Precision
from fusereid.errors import FusereidError
from fusereid.features import Features
from fusereid.imaging import Pixels
from fusereid.processors import usable_cores

Device = Literal["auto", "cpu", "cuda"]
_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class Embedder:
    def __init__(self, model: bytes, precision: Precision, cuda: bool = False) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = usable_cores()
        # Threads spin between the layers of one run, and stop when it ends: an idle server stays idle.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        self._session = onnxruntime.InferenceSession(model, options, providers=[_CUDA, _CPU] if cuda else [_CPU])
        self.precision = precision
        # A GPU build accepts the CUDA provider on any machine; only the session knows if it took.
        self.device: Literal["cpu", "cuda"] = "cuda" if _CUDA in self._session.get_providers() else "cpu"
        self.batch_size = 128 if self.device == "cuda" else 16

    @classmethod
    def open(cls, bundle: Bundle, device: Device = "auto", precision: Precision | None = None) -> Self:
        """Unless told otherwise, run the float model on a GPU if there is one, and else int8 on the CPU."""
        if device != "cpu" and _CUDA in onnxruntime.get_available_providers():
            onnxruntime.preload_dlls()
            embedder = cls(bundle.read(MODELS[precision or "float"]), precision or "float", cuda=True)
            if embedder.device == "cuda":
                return embedder
        if device == "cuda":
            raise FusereidError(
                "--device cuda: ONNX Runtime cannot use a GPU. That needs an NVIDIA GPU, its driver, "
                "and the `gpu` extra installed without `cpu`"
            )
        return cls(bundle.read(MODELS[precision or "int8"]), precision or "int8")

    def embed(self, crops: Sequence[Pixels] | Pixels) -> Features:
        batches = (np.asarray(crops[i : i + self.batch_size]) for i in range(0, len(crops), self.batch_size))
        return Features.join([Features(*self._session.run(None, {"pixels": batch})) for batch in batches])
