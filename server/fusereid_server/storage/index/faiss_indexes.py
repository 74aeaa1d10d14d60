"""The faiss index. It is only added to and searched, which is all that faiss can do on a GPU."""

import math
from array import array
from typing import Any, Literal

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from fusereid.errors import FusereidError
from fusereid.model.features import Floats, Integers
from fusereid.search.candidates import Probe

PROBED_SHARE, FEWEST_PROBES = 0.33, 32
"""A person's hardest matches lie many cells away, so probe widely and keep the codes small."""
DIMENSIONS_PER_CODE = 4
SAMPLE_PER_CELL = 40
FEWEST_TO_TRAIN = 32


class Index:
    """Not safe across threads: faiss crashes on an add during a search."""

    kind: Literal["exact", "ivf"]
    device: Literal["cpu", "cuda"] = "cpu"
    most: int
    """The most neighbours worth asking for."""
    slack: int
    """Neighbours to ask for beyond those needed, because its order is approximate."""
    _faiss: Any

    def __init__(self) -> None:
        # By position. A vector is stale once its slot holds another row.
        self._slots, self._rows = array("q"), array("q")

    def __len__(self) -> int:
        return len(self._slots)

    def add(self, slots: Integers, rows: Integers, embeddings: Floats) -> None:
        self._faiss.add(self._prepared(embeddings))
        self._note(slots, rows)

    def search(self, probe: Probe, count: int) -> tuple[Integers, Integers]:
        """Slots and rows, nearest first."""
        faiss.omp_set_num_threads(1)  # Holds for the calling thread only. One query gains nothing from more.
        positions = self._positions(probe, count)
        positions = positions[positions >= 0]
        return np.frombuffer(self._slots, np.int64)[positions], np.frombuffer(self._rows, np.int64)[positions]

    def _positions(self, probe: Probe, count: int) -> Integers:
        positions: Integers = self._faiss.search(probe.vector[None], count)[1][0]
        return positions

    def _prepared(self, embeddings: Floats) -> Floats:
        return embeddings

    def _note(self, slots: Integers, rows: Integers) -> None:
        self._slots.frombytes(slots.tobytes())
        self._rows.frombytes(rows.tobytes())


class ExactIndex(Index):
    kind, slack = "exact", 0
    most = 2048  # faiss's limit on a GPU.

    def __init__(self, dimensions: int, gpu: bool) -> None:
        super().__init__()
        self._faiss = faiss.IndexFlatIP(dimensions)
        if gpu:
            self._resources = faiss.StandardGpuResources()
            self._faiss, self.device = faiss.index_cpu_to_gpu(self._resources, 0, self._faiss), "cuda"


class CompressedIndex(Index):
    """An inverted file of 4-bit product codes, for CPUs. `load` it, then `finish` it, before other use."""

    kind, slack, most = "ivf", 200, 16384

    def __init__(self, rotation: Floats, trained: bytes) -> None:
        super().__init__()
        self._rotation = rotation
        self._loading = faiss.deserialize_index(np.frombuffer(trained, np.uint8))

    def load(self, slots: Integers, rows: Integers, embeddings: Floats, cells: Integers) -> Integers:
        """Add vectors to the given cells, and return those cells with each −1 worked out."""
        rotated = self._prepared(embeddings)
        cells[cells < 0] = self._loading.quantizer.assign(rotated[cells < 0], 1)[:, 0]
        add_preassigned(self._loading, rotated, cells)
        self._note(slots, rows)
        return cells

    def finish(self) -> None:
        """Repack the codes for faiss's SIMD scan, which cannot itself be loaded by known cells."""
        self._faiss = faiss.IndexIVFPQFastScan(self._loading)
        self._centres = self._loading.quantizer.reconstruct_n()
        self._faiss.nprobe = min(len(self._centres), max(FEWEST_PROBES, round(PROBED_SHARE * len(self._centres))))
        self._loading.reset()

    def _positions(self, probe: Probe, count: int) -> Integers:
        """A camera's look may have decided a crop's cell, so the cells near the uncorrected query are searched too."""
        both = self._prepared(np.stack(probe))
        nearness = (both @ self._centres.T).max(0, keepdims=True)
        cells = np.argsort(-nearness)[:, : self._faiss.nprobe]
        positions: Integers = self._faiss.search_preassigned(both[:1], count, cells, nearness[0, cells])[1][0]
        return positions

    def _prepared(self, embeddings: Floats) -> Floats:
        rotated: Floats = embeddings @ self._rotation
        return rotated


def wants_gpu(device: str) -> bool:
    found = device != "cpu" and hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus() > 0
    if device == "cuda" and not found:
        raise FusereidError("--device cuda: faiss cannot use a GPU; install the `gpu` extra without `cpu`")
    return bool(found)


def sample_size(crops: int) -> int:
    return SAMPLE_PER_CELL * math.isqrt(crops)


def train_compression(sample: Floats) -> tuple[Floats, bytes]:
    """What a `CompressedIndex` is made from. The random rotation spreads the variance evenly over the codes."""
    codes = -(-sample.shape[1] // DIMENSIONS_PER_CODE)
    width, cells = codes * DIMENSIONS_PER_CODE, max(1, len(sample) // SAMPLE_PER_CELL)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0][: sample.shape[1]]
    rotated = (sample @ rotation).astype(np.float32)
    means = faiss.Kmeans(width, cells, niter=8, spherical=True, min_points_per_centroid=1)
    means.train(rotated)
    # The centres are saved, and that of a tiny cell would keep a crop's vector after its erasure.
    members = np.bincount(means.index.assign(rotated, 1)[:, 0], minlength=cells)
    quantiser = faiss.IndexFlatIP(width)
    quantiser.add(means.centroids[members >= 4])
    index = faiss.IndexIVFPQ(quantiser, width, quantiser.ntotal, codes, 4, faiss.METRIC_INNER_PRODUCT)
    index.by_residual = False
    index.pq.cp.min_points_per_centroid = 1
    index.train(rotated)
    return rotation.astype(np.float32), faiss.serialize_index(index).tobytes()
