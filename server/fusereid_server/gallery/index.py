"""The faiss index. It is only added to and searched, which is all that faiss can do on a GPU."""

from array import array
from typing import Any, Literal

import faiss
import numpy as np
from faiss.contrib.ivf_tools import add_preassigned

from fusereid.errors import FusereidError
from fusereid.features import Floats, Integers

MAX_NEIGHBOURS = 2048
"""The most that faiss returns on a GPU."""
PROBES = 128
SAMPLE_PER_CELL = 40


class Index:
    """Not safe across threads: faiss crashes on an add during a search."""

    def __init__(self, empty: Any) -> None:
        self._faiss = empty
        self.kind: Literal["exact", "ivf"] = "ivf" if isinstance(empty, faiss.IndexIVF) else "exact"
        self.device: Literal["cpu", "cuda"] = "cpu"
        # By position. A vector is stale once its slot holds another row.
        self._slots, self._rows = array("q"), array("q")

    def __len__(self) -> int:
        return len(self._slots)

    def add(self, slots: Integers, rows: Integers, embeddings: Floats, cells: Integers | None = None) -> None:
        """`cells` spares an IVF index on the CPU the work of assigning them."""
        if cells is None:
            self._faiss.add(embeddings)
        else:
            add_preassigned(self._faiss, embeddings, cells)
        self._slots.frombytes(slots.tobytes())
        self._rows.frombytes(rows.tobytes())

    def search(self, query: Floats, count: int) -> tuple[Integers, Integers]:
        """Slots and rows, nearest first."""
        faiss.omp_set_num_threads(1)  # Holds for the calling thread only. One query gains nothing from more.
        positions = self._faiss.search(query[None], count)[1][0]
        positions = positions[positions >= 0]
        return np.frombuffer(self._slots, np.int64)[positions], np.frombuffer(self._rows, np.int64)[positions]

    def move_to_gpu(self) -> None:
        self._resources = faiss.StandardGpuResources()
        self._faiss = faiss.index_cpu_to_gpu(self._resources, 0, self._faiss)
        self.device = "cuda"


def wants_gpu(device: str) -> bool:
    found = device != "cpu" and hasattr(faiss, "StandardGpuResources") and faiss.get_num_gpus() > 0
    if device == "cuda" and not found:
        raise FusereidError("--device cuda: faiss cannot use a GPU; install the `gpu` extra without `cpu`")
    return bool(found)


def empty_exact(dimensions: int) -> Any:
    return faiss.IndexFlatIP(dimensions)


def cell_count(crops: int) -> int:
    return max(1, min(round(2 * crops**0.5), crops // SAMPLE_PER_CELL))


def empty_ivf(sample: Floats, cells: int) -> Any:
    """An inverted file of 8-bit vectors, trained on `sample`."""
    dimensions = sample.shape[1]
    means = faiss.Kmeans(dimensions, cells, niter=8, spherical=True, min_points_per_centroid=1)
    means.train(sample)
    # The centres are saved, and that of a tiny cell would keep a crop's vector after its erasure.
    members = np.bincount(means.index.assign(sample, 1)[:, 0], minlength=cells)
    centres = means.centroids[members >= min(4, members.max())]
    quantiser = faiss.IndexFlatIP(dimensions)
    quantiser.add(centres)
    index = faiss.IndexIVFScalarQuantizer(
        quantiser, dimensions, len(centres), faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT, False
    )
    index.train(sample)
    index.nprobe = min(PROBES, len(centres))
    return index
