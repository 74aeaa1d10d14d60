"""Pixels to features, on ONNX Runtime."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, Self

import numpy as np
import onnxruntime

from fusereid.errors import FusereidError
from fusereid.machine.cores import usable_cores
from fusereid.model.bundle import MODELS, Bundle
from fusereid.model.features import Features
from fusereid.model.graph_tuning import tuned
from fusereid.model.imaging import Pixels

Device = Literal["auto", "cpu", "cuda"]
Arithmetic = Literal["int8", "float", "half"]
"""`half` is the float model with its backbone in fp16."""
THREADS_ALONE = 4
"""One crop gains little from more."""
_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class Embedder:
    """On a CPU, throughput is highest with a batch on each core, and latency lowest with one spread over several."""

    def __init__(self, model: bytes, precision: Arithmetic, cuda: bool = False) -> None:
        model = tuned(model, half=precision == "half")
        self.precision = precision
        self._session = self._spread = _session(model, 1, cuda)
        # A GPU build accepts the CUDA provider on any machine; only the session knows if it took.
        self.device: Literal["cpu", "cuda"] = "cuda" if _CUDA in self._session.get_providers() else "cpu"
        self.batch_size, self.workers = (256, 2) if self.device == "cuda" else (4, usable_cores())
        if not cuda and self.workers > 1:
            self._spread = _session(model, min(THREADS_ALONE, self.workers), cuda)

    @classmethod
    def open(cls, bundle: Bundle, device: Device = "auto", precision: Arithmetic | None = None) -> Self:
        """Unless told otherwise, run in fp16 on a GPU if there is one, and else in int8 on the CPU."""
        if device != "cpu" and _CUDA in onnxruntime.get_available_providers():
            onnxruntime.preload_dlls()
            embedder = cls(_model(bundle, precision or "half"), precision or "half", cuda=True)
            if embedder.device == "cuda":
                return embedder
        if device == "cuda":
            raise FusereidError(
                "--device cuda: ONNX Runtime cannot use a GPU. That needs an NVIDIA GPU, its driver, "
                "and the `gpu` extra installed without `cpu`"
            )
        return cls(_model(bundle, precision or "int8"), precision or "int8")

    def run(self, batch: Sequence[Pixels] | Pixels, alone: bool = False) -> Features:
        """Up to `workers` threads may call this at once. `alone` says that no other is, so it can take their cores."""
        session = self._spread if alone else self._session
        binding = session.io_binding()
        binding.bind_cpu_input("pixels", pixels := np.ascontiguousarray(batch))
        for name in ("embeddings", "parts"):
            binding.bind_output(name)
        session.run_with_iobinding(binding)
        del pixels  # The binding only points to them, so they had to live until here.
        return Features(*binding.copy_outputs_to_cpu())

    def embed(self, crops: Sequence[Any] | Pixels, load: Callable[[Any], Pixels] = np.asarray) -> Features:
        """Any number of crops, on every core. `load` turns each into pixels, while other batches are in the model."""

        def work(start: int) -> Features:
            return self.run([load(crop) for crop in crops[start : start + self.batch_size]], len(starts) == 1)

        starts = range(0, len(crops), self.batch_size)
        with ThreadPoolExecutor(max(self.workers, usable_cores())) as pool:
            return Features.join(list(pool.map(work, starts)))


def _model(bundle: Bundle, precision: Arithmetic) -> bytes:
    return bundle.read(MODELS["int8" if precision == "int8" else "float"])


def _session(model: bytes, threads: int, cuda: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    # Threads spin between the layers of one run, and stop when it ends: an idle server stays idle.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    # Batches come in every size, and cuDNN's exhaustive search would run again for each.
    providers = [(_CUDA, {"cudnn_conv_algo_search": "HEURISTIC"}), _CPU] if cuda else [_CPU]
    return onnxruntime.InferenceSession(model, options, providers=providers)
