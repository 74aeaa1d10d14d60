"""Every slot's entry in memory, a column to a field."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusereid.model.features import Floats, Integers, unit
from fusereid_server.gallery.entries import Entries, Space

_CHUNK = 512  # Rows widened to float at a time: they stay in the processor's cache.


class Catalog:
    """Changed under the shortlister's lock. Growing replaces the columns, so a scan under way is unharmed."""

    def __init__(self, space: Space, capacity: int) -> None:
        self.space = space
        blank = np.zeros(0, space.entry_type)
        self._columns = {name: blank[name] for name in space.entry_type.names or ()}
        self._reserve(capacity)
        self.size = 0
        """Slots ever used."""
        self.count = 0
        """Slots that hold a crop."""
        self.changes = 0

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._columns[name][: self.size]

    def put(self, slots: Integers, entries: Entries) -> None:
        """Fill slots, or free them with zeroed entries."""
        size = max(self.size, int(slots.max()) + 1)
        if size > len(self._columns["row"]):
            self._reserve(size)
        self.count += int(np.count_nonzero(entries["row"]) - np.count_nonzero(self._columns["row"][slots]))
        self.changes += len(slots)
        for name, column in self._columns.items():
            column[slots] = entries[name]
        self.size = size

    def free_slots(self, count: int) -> Integers:
        """The lowest slots that hold no crop."""
        freed = np.flatnonzero(self["row"] == 0)[:count] if self.count < self.size else np.empty(0, np.int64)
        return np.concatenate([freed, np.arange(self.size, self.size + count - len(freed))])

    def embeddings(self, slots: Integers) -> Floats:
        return unit(self["embedding"][slots])

    def cosines(self, query: Floats, slots: Integers) -> Floats:
        cosines = np.empty(len(slots), np.float32)
        for start in range(0, len(slots), _CHUNK):
            codes = self["embedding"].take(slots[start : start + _CHUNK], 0).astype(np.float32)
            cosines[start : start + _CHUNK] = np.vecdot(codes, query) / np.sqrt(np.vecdot(codes, codes).clip(1))
        return cosines

    def _reserve(self, size: int) -> None:
        for name, column in self._columns.items():
            grown = np.zeros((size + size // 4 + 1024, *column.shape[1:]), column.dtype)
            grown[: len(column)] = column
            self._columns[name] = grown
