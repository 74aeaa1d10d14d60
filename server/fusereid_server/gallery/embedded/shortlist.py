"""Finding the nearest crops within a filter, by global distance.

Filters and erasure ask nothing of faiss. Its answers are checked against the catalog, and when too few pass,
the crops inside the filter are scanned exactly.
"""

import math
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from fusereid.model.features import Floats, Integers
from fusereid.schemas import Filter, GroupBy
from fusereid_server.gallery import selection
from fusereid_server.gallery.embedded.catalog import Catalog
from fusereid_server.gallery.embedded.index import (
    FEWEST_TO_TRAIN,
    CompressedIndex,
    ExactIndex,
    Index,
    sample_size,
    train_compression,
)
from fusereid_server.gallery.embedded.snapshot import Snapshot, signatures
from fusereid_server.gallery.entries import Entries

TURNOVER = 0.25
"""The index is rebuilt once crops added and erased make up this share of it."""
_CHUNK = 16384


class Shortlister:
    def __init__(self, catalog: Catalog, snapshot_path: Path, exact_up_to: int, gpu: bool) -> None:
        self.catalog = catalog
        self._snapshot_path, self._gpu = snapshot_path, gpu
        self._exact_up_to = math.inf if gpu else max(exact_up_to, FEWEST_TO_TRAIN)
        self._lock = threading.Lock()
        self.index: Index | None = None
        """None while a large gallery's first index is being trained. Scans answer until then."""
        self._changes = 0
        if catalog.count <= self._exact_up_to:
            self.rebuild()
        elif snapshot := Snapshot.load(snapshot_path, catalog.space.fingerprint):
            cells = snapshot.known_cells(catalog)
            unknown = int(np.count_nonzero(selection.inside(catalog) & (cells < 0)))
            if unknown <= 2 * TURNOVER * catalog.count:
                self._install_compressed(replace(snapshot, cells=cells), catalog["row"].copy())
                self._changes = unknown

    def put(self, slots: Integers, entries: Entries) -> None:
        """Take in what the store has committed: new crops, new labels, or zeroed entries."""
        with self._lock:
            known = slots < self.catalog.size
            changed = np.ones(len(slots), bool)
            changed[known] = self.catalog["row"][slots[known]] != entries["row"][known]
            self.catalog.put(slots, entries)
            self._changes += int(changed.sum())
            if self.index is not None:
                self._add(self.index, slots[changed])

    def matching(self, wanted: Filter | None, *names: str) -> list[NDArray[Any]]:
        """These columns of the crops inside a filter, as they stood at one moment."""
        with self._lock:
            mask = selection.inside(self.catalog, wanted)
            return [np.flatnonzero(mask) if name == "slot" else self.catalog[name][mask] for name in names]

    def nearest(self, query: Floats, count: int, wanted: Filter, by: GroupBy | None) -> tuple[Integers, Integers]:
        """Slots, ascending, and the rows that they held when the filter was applied."""
        catalog = self.catalog
        with self._lock:
            mask = selection.inside(catalog, wanted) if wanted.conditions() else None
            inside = catalog.count if mask is None else int(np.count_nonzero(mask))
            if self.index is not None and inside:
                # Ask for more than is needed: some will fall outside the filter, or have been erased.
                asked = int((1.25 * min(count, inside) + self.index.slack) * len(self.index) / inside) + 1
                if asked <= self.index.most:
                    slots, rows = self.index.search(query, min(self.index.most, 16 * asked) if by else asked)
                    valid = (catalog["row"][slots] == rows) & (True if mask is None else mask[slots])
                    slots, rows = slots[valid], rows[valid]
                    best = self._best(query, slots, count, by)
                    if len(best) == count or len(slots) == inside:
                        return slots[best], rows[best]
            slots = np.flatnonzero(selection.inside(catalog) if mask is None else mask)
            rows = catalog["row"][slots]
        best = self._best(query, slots, count, by)
        return slots[best], rows[best]

    def needs_rebuild(self) -> bool:
        if self.index is None:
            return True
        if self.index.kind == "exact":
            stale = len(self.index) - self.catalog.count
            return self.catalog.count > self._exact_up_to or stale > TURNOVER * len(self.index)
        return self._changes > TURNOVER * self.catalog.count

    def rebuild(self) -> None:
        """Build a fresh index beside the one in use, then swap it in. Searches and writes go on meanwhile."""
        catalog = self.catalog
        with self._lock:
            rows, signed = catalog["row"].copy(), signatures(catalog)
            self._changes = 0
        slots = np.flatnonzero(rows)
        if len(slots) <= self._exact_up_to:
            index = ExactIndex(catalog.space.dimensions, self._gpu)
            for chunk in _chunks(rows):
                index.add(chunk, rows[chunk], catalog.embeddings(chunk))
            self._swap_in(index, rows)
            self._snapshot_path.unlink(missing_ok=True)
            return
        sample = np.random.default_rng(0).permutation(slots)[: sample_size(len(slots))]
        snapshot = Snapshot(*train_compression(catalog.embeddings(sample)), np.full(len(rows), -1), signed)
        self._install_compressed(snapshot, rows)
        snapshot.save(self._snapshot_path, catalog.space.fingerprint)

    def _install_compressed(self, snapshot: Snapshot, rows: Integers) -> None:
        """This completes the snapshot's cells too."""
        index = CompressedIndex(snapshot.rotation, snapshot.trained)
        for chunk in _chunks(rows):
            snapshot.cells[chunk] = index.load(
                chunk, rows[chunk], self.catalog.embeddings(chunk), snapshot.cells[chunk]
            )
        index.finish()
        self._swap_in(index, rows)

    def _swap_in(self, index: Index, rows: Integers) -> None:
        """The index holds `rows` as they stood; it first catches up with what has come since."""
        with self._lock:
            before = np.pad(rows, (0, self.catalog.size - len(rows)))
            self._add(index, np.flatnonzero(self.catalog["row"] != before))
            self.index = index

    def _add(self, index: Index, slots: Integers) -> None:
        slots = slots[self.catalog["row"][slots] != 0]
        if len(slots):
            faiss.omp_set_num_threads(1)  # Its idle threads would spin against the embedder's.
            index.add(slots, self.catalog["row"][slots], self.catalog.embeddings(slots))

    def _best(self, query: Floats, slots: Integers, count: int, by: GroupBy | None) -> Integers:
        """Positions of the `count` nearest among `slots`, by exact distance, in order of slot."""
        group = selection.groups(self.catalog, by, slots) if by else None
        best = selection.nearest(self.catalog.cosines(query, slots), count, group)
        return best[np.argsort(slots[best])]


def _chunks(rows: Integers) -> Iterator[Integers]:
    """The slots that hold a crop, a few thousand at a time."""
    slots = np.flatnonzero(rows)
    return (slots[start : start + _CHUNK] for start in range(0, len(slots), _CHUNK))
