"""Every slot's entry in memory, a column to a field: the one place where filters are applied."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusereid.alignment import chord
from fusereid.features import Floats, Integers, unit
from fusereid.schemas import Filter, GroupBy
from fusereid_server.gallery.entries import UNLABELLED, Entries, Space, key

Mask = NDArray[np.bool_]
_SAMPLE = 128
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

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._columns[name][: self.size]

    def put(self, slots: Integers, entries: Entries) -> None:
        """Fill slots, or free them with zeroed entries."""
        size = max(self.size, int(slots.max()) + 1)
        if size > len(self._columns["row"]):
            self._reserve(size)
        self.count += int(np.count_nonzero(entries["row"]) - np.count_nonzero(self._columns["row"][slots]))
        for name, column in self._columns.items():
            column[slots] = entries[name]
        self.size = size

    def free_slots(self, count: int) -> Integers:
        """The lowest slots that hold no crop."""
        freed = np.flatnonzero(self["row"] == 0)[:count] if self.count < self.size else np.empty(0, np.int64)
        return np.concatenate([freed, np.arange(self.size, self.size + count - len(freed))])

    def select(self, wanted: Filter | None = None) -> Mask:
        mask: Mask = self["row"] != 0
        if wanted is None:
            return mask
        for names, invert in ((wanted.cameras, False), (wanted.exclude_cameras, True)):
            if names:
                mask &= np.isin(self["camera"], [key(name) for name in names], invert=invert, kind="sort")
        if wanted.since:
            mask &= self["captured_at"] >= wanted.since.timestamp()
        if wanted.until:
            mask &= self["captured_at"] <= wanted.until.timestamp()
        for name, label in (("track", wanted.track_id), ("person", wanted.person_id)):
            if label is not None:
                mask &= self[name] == key(label)
        return mask

    def older_than(self, moment: float) -> Mask:
        """By capture or by arrival, so that a camera with a wrong clock cannot keep its crops for ever."""
        mask: Mask = self.select() & (np.minimum(self["captured_at"], self["added_at"]) < moment)
        return mask

    def embeddings(self, slots: Integers) -> Floats:
        return unit(self["embedding"][slots])

    def cosines(self, query: Floats, slots: Integers) -> Floats:
        cosines = np.empty(len(slots), np.float32)
        for start in range(0, len(slots), _CHUNK):
            codes = self["embedding"].take(slots[start : start + _CHUNK], 0).astype(np.float32)
            cosines[start : start + _CHUNK] = np.vecdot(codes, query) / np.sqrt(np.vecdot(codes, codes).clip(1))
        return cosines

    def sample_distances(self, query: Floats) -> Floats:
        """Global distances to crops spread evenly over the gallery, nearly all of whom are strangers."""
        slots = np.arange(0, self.size, self.size // _SAMPLE + 1)
        return chord(self.cosines(query, slots[self["row"][slots] != 0]))

    def _reserve(self, size: int) -> None:
        for name, column in self._columns.items():
            grown = np.zeros((size + size // 4 + 1024, *column.shape[1:]), column.dtype)
            grown[: len(column)] = column
            self._columns[name] = grown


def groups(entries: Entries | Catalog, by: GroupBy, rows: Integers | slice = slice(None)) -> Integers:
    """A number for each crop's track or person. Tracks are a camera's own; an unlabelled crop stands alone."""
    labels = entries[by][rows]
    shared = labels * 31 + entries["camera"][rows] if by == "track" else labels
    return np.where(labels == UNLABELLED, entries["row"][rows], shared)
