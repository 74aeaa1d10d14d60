"""Pixels to features, on ONNX Runtime."""

from collections.abc import Callable, Iterator, Sequence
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

    def __init__(self, model: bytes, precision: Arithmetic, cuda: bool = False, imported: bool = False) -> None:
        if not imported:
            model = tuned(model, half=precision == "half")
        self.precision = precision
        self._session = self._spread = open_session(model, 1, cuda)
        # A GPU build accepts the CUDA provider on any machine; only the session knows if it took.
        self.device: Literal["cpu", "cuda"] = "cuda" if _CUDA in self._session.get_providers() else "cpu"
        self.batch_size, self.workers = (256, 2) if self.device == "cuda" else (4, usable_cores())
        batch = self._session.get_inputs()[0].shape[0]
        self._fixed_batch = batch if isinstance(batch, int) else None
        self.batch_size += -self.batch_size % (self._fixed_batch or 1)
        if not cuda and self.workers > 1:
            self._spread = open_session(model, min(THREADS_ALONE, self.workers), cuda)

    @classmethod
    def open(cls, bundle: Bundle, device: Device = "auto", precision: Arithmetic | None = None) -> Self:
        """Run on a GPU if there is one, and unless told otherwise in the fastest arithmetic that the bundle has."""
        if device != "cpu" and _CUDA in onnxruntime.get_available_providers():
            onnxruntime.preload_dlls()
            embedder = cls._of(bundle, precision, cuda=True)
            if embedder.device == "cuda":
                return embedder
        if device == "cuda":
            raise FusereidError(
                "--device cuda: ONNX Runtime cannot use a GPU. That needs an NVIDIA GPU, its driver, "
                "and the `gpu` extra installed without `cpu`"
            )
        return cls._of(bundle, precision, cuda=False)

    @classmethod
    def _of(cls, bundle: Bundle, precision: Arithmetic | None, cuda: bool) -> Self:
        manifest = bundle.manifest
        offered: list[Arithmetic] = [kind for kind, name in MODELS.items() if name in manifest.checksums]
        if not manifest.imported:  # Nothing says that another's network stays within the range of fp16.
            offered.append("half")
        fastest: Arithmetic = "half" if cuda else "int8"
        precision = precision or (fastest if fastest in offered else "float")
        if precision not in offered:
            raise FusereidError(f"{bundle.folder} cannot run in {precision}, only in {' or '.join(offered)}")
        return cls(bundle.read(MODELS["int8" if precision == "int8" else "float"]), precision, cuda, manifest.imported)

    def run(self, batch: Sequence[Pixels] | Pixels, alone: bool = False) -> Features:
        """Up to `workers` threads may call this at once. `alone` says that no other is, so it can take their cores."""
        session, pixels = self._spread if alone else self._session, np.ascontiguousarray(batch)
        if self._fixed_batch is None:
            return _run(session, pixels)
        return Features.join([_run(session, each) for each in full_batches(pixels, self._fixed_batch)])[: len(pixels)]

    def embed(self, crops: Sequence[Any] | Pixels, load: Callable[[Any], Pixels] = np.asarray) -> Features:
        """Any number of crops, on every core. `load` turns each into pixels, while other batches are in the model."""

        def work(start: int) -> Features:
            return self.run([load(crop) for crop in crops[start : start + self.batch_size]], len(starts) == 1)

        starts = range(0, len(crops), self.batch_size)
        with ThreadPoolExecutor(max(self.workers, usable_cores())) as pool:
            return Features.join(list(pool.map(work, starts)))


def full_batches(pixels: Pixels, size: int) -> Iterator[Pixels]:
    """The last is filled up with repeats."""
    return (np.resize(pixels[start : start + size], (size, *pixels.shape[1:])) for start in range(0, len(pixels), size))


def _run(session: Any, pixels: Pixels) -> Features:
    binding = session.io_binding()
    binding.bind_cpu_input("pixels", pixels)
    for name in ("embeddings", "parts"):
        binding.bind_output(name)
    session.run_with_iobinding(binding)
    return Features(*binding.copy_outputs_to_cpu())


def open_session(model: bytes, threads: int, cuda: bool = False) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # What fails is raised, and need not be printed as well.
    options.intra_op_num_threads = threads
    # Threads spin between the layers of one run, and stop when it ends: an idle server stays idle.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    # Batches come in every size, and cuDNN's exhaustive search would run again for each.
    providers = [(_CUDA, {"cudnn_conv_algo_search": "HEURISTIC"}), _CPU] if cuda else [_CPU]
    return onnxruntime.InferenceSession(model, options, providers=providers)
