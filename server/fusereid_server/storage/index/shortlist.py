"""Finding the nearest crops within a selection, by global distance.

Filters and erasure ask nothing of faiss. Its answers are checked against the catalog, and when too few pass,
the crops inside the selection are scanned exactly.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np

from fusereid.model.features import Codes, Floats, Integers, unit
from fusereid.search.candidates import Probe
from fusereid_server.storage import selection
from fusereid_server.storage.crops import Headers
from fusereid_server.storage.index.catalog import Catalog, with_room
from fusereid_server.storage.index.faiss_indexes import (
    FEWEST_TO_TRAIN,
    CompressedIndex,
    ExactIndex,
    Index,
    sample_size,
    train_compression,
)
from fusereid_server.storage.index.snapshot import Snapshot, signatures
from fusereid_server.storage.selection import GroupBy
from fusereid_server.storage.state import Space

EXACT_UP_TO = 50_000
TURNOVER = 0.25
"""The index is rebuilt once crops added and erased make up this share of it."""
_CHUNK = 16384
_CACHED = 512  # Rows widened to float at a time: they stay in the processor's cache.


class Indexing(NamedTuple):
    exact_up_to: int = EXACT_UP_TO
    gpu: bool = False


class Shortlister:
    """One space's embeddings, by slot. `put` them all, then `start` it."""

    def __init__(self, catalog: Catalog, space: Space, snapshot_path: Path, indexing: Indexing) -> None:
        self.catalog, self.space = catalog, space
        self._snapshot_path, self._gpu = snapshot_path, indexing.gpu
        self._exact_up_to = math.inf if indexing.gpu else max(indexing.exact_up_to, FEWEST_TO_TRAIN)
        self._codes: Codes = with_room(np.zeros((0, space.dimensions), np.int8), catalog.size)
        self.index: Index | None = None
        """None while a large gallery's first index is being trained. Scans answer until then."""
        self._built_at, self._started = 0, False

    def start(self) -> None:
        catalog = self.catalog
        if catalog.count <= self._exact_up_to:
            self.rebuild()
        elif snapshot := Snapshot.load(self._snapshot_path, self.space.fingerprint):
            with catalog.lock:
                rows, cells = catalog["row"].copy(), snapshot.known_cells(catalog)
            unknown = int(np.count_nonzero((rows != 0) & (cells < 0)))
            if unknown <= 2 * TURNOVER * catalog.count:
                self._install_compressed(replace(snapshot, cells=cells), rows)
                self._built_at = catalog.changes - unknown
        self._started = True

    def put(self, slots: Integers, codes: Codes) -> None:
        """Take in slots that the catalog has just filled or freed, under its lock."""
        self._codes = with_room(self._codes, self.catalog.size)
        self._codes[slots] = codes[:, : self.space.dimensions]
        if self.index is not None:
            self._add(self.index, slots)

    def embeddings(self, slots: Integers) -> Floats:
        return unit(self._codes[slots])

    def nearest(self, probe: Probe, count: int, wanted: selection.Selection, by: GroupBy | None) -> Headers:
        catalog = self.catalog
        with catalog.lock:
            mask = selection.inside(catalog, wanted) if wanted else None
            inside = catalog.count if mask is None else int(np.count_nonzero(mask))
            if self.index is not None and inside:
                # Ask for more than is needed: some will fall outside the filter, or have been erased.
                asked = int((1.25 * min(count, inside) + self.index.slack) * len(self.index) / inside) + 1
                if asked <= self.index.most:
                    slots, rows = self.index.search(probe, min(self.index.most, 16 * asked) if by else asked)
                    current = catalog["row"][slots] == rows
                    slots = slots[current if mask is None else current & mask[slots]]
                    best = self._best(probe.vector, slots, count, by)
                    if len(best) == count or len(slots) == inside:
                        return catalog.headers(slots[best])
            slots = catalog.slots() if mask is None else np.flatnonzero(mask)
            rows = catalog["row"][slots]
        best = self._best(probe.vector, slots, count, by)
        return catalog.still(slots[best], rows[best])

    def needs_rebuild(self) -> bool:
        if self.index is None:
            return self._started
        if self.index.kind == "exact":
            stale = len(self.index) - self.catalog.count
            return self.catalog.count > self._exact_up_to or stale > TURNOVER * len(self.index)
        return self.catalog.changes - self._built_at > TURNOVER * self.catalog.count

    def rebuild(self) -> None:
        """Build a fresh index beside the one in use, then swap it in. Searches and writes go on meanwhile."""
        catalog = self.catalog
        with catalog.lock:
            rows, signed, self._built_at = catalog["row"].copy(), signatures(catalog), catalog.changes
        slots = np.flatnonzero(rows)
        if len(slots) <= self._exact_up_to:
            index = ExactIndex(self.space.dimensions, self._gpu)
            for chunk in _chunks(rows):
                index.add(chunk, rows[chunk], self.embeddings(chunk))
            self._swap_in(index, rows)
            self._snapshot_path.unlink(missing_ok=True)
            return
        sample = np.random.default_rng(0).permutation(slots)[: sample_size(len(slots))]
        snapshot = Snapshot(*train_compression(self.embeddings(sample)), np.full(len(rows), -1), signed)
        self._install_compressed(snapshot, rows)
        snapshot.save(self._snapshot_path, self.space.fingerprint)

    def _install_compressed(self, snapshot: Snapshot, rows: Integers) -> None:
        """This completes the snapshot's cells too."""
        index = CompressedIndex(snapshot.rotation, snapshot.trained)
        for chunk in _chunks(rows):
            snapshot.cells[chunk] = index.load(chunk, rows[chunk], self.embeddings(chunk), snapshot.cells[chunk])
        index.finish()
        self._swap_in(index, rows)

    def _swap_in(self, index: Index, rows: Integers) -> None:
        """The index holds `rows` as they stood; it first catches up with what has come since."""
        with self.catalog.lock:
            before = np.pad(rows, (0, self.catalog.size - len(rows)))
            self._add(index, np.flatnonzero(self.catalog["row"] != before))
            self.index = index

    def _add(self, index: Index, slots: Integers) -> None:
        slots = slots[self.catalog["row"][slots] != 0]
        if len(slots):
            faiss.omp_set_num_threads(1)  # Its idle threads would spin against the embedder's.
            index.add(slots, self.catalog["row"][slots], self.embeddings(slots))

    def _best(self, query: Floats, slots: Integers, count: int, by: GroupBy | None) -> Integers:
        """Positions of the `count` nearest among `slots`, by exact distance."""
        cosines = np.empty(len(slots), np.float32)
        for start in range(0, len(slots), _CACHED):
            codes = self._codes.take(slots[start : start + _CACHED], 0).astype(np.float32)
            cosines[start : start + _CACHED] = np.vecdot(codes, query) / np.sqrt(np.vecdot(codes, codes).clip(1))
        return selection.nearest(cosines, count, selection.groups(self.catalog, by, slots) if by else None)


def _chunks(rows: Integers) -> Iterator[Integers]:
    """The slots that hold a crop, a few thousand at a time."""
    slots = np.flatnonzero(rows)
    return (slots[start : start + _CHUNK] for start in range(0, len(slots), _CHUNK))
