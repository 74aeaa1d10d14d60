"""Every slot's header in memory, a column to a field. A free slot has the row zero."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusereid.model.features import Integers
from fusereid_server.storage.crops import HEADER, Headers
from fusereid_server.storage.selection import Selection, inside

PLACED = np.dtype([*HEADER, ("slot", "<i8")])


def with_room(column: NDArray[Any], size: int) -> NDArray[Any]:
    """Growing makes a new array, so a scan of the old one is unharmed."""
    if size <= len(column):
        return column
    grown = np.zeros((size + size // 4 + 1024, *column.shape[1:]), column.dtype)
    grown[: len(column)] = column
    return grown


def still(headers: Headers, rows: Integers) -> Headers:
    """Those whose slots have not been freed, or taken by another crop, since they held these rows."""
    same: Headers = headers[headers["row"] == rows]
    return same


class Catalog:
    def __init__(self, capacity: int) -> None:
        self.lock = threading.RLock()
        """Held to change it or its indexes, and to read several things as they stood at one moment."""
        self._columns = {name: with_room(np.zeros(0, kind), capacity) for name, kind in HEADER}
        self.size = 0
        """Slots ever used."""
        self.count = 0
        """Slots that hold a crop."""
        self.changes = 0

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._columns[name][: self.size]

    def put(self, slots: Integers, headers: Headers) -> None:
        """Fill slots, or free them with zeroed headers."""
        size = max(self.size, int(slots.max()) + 1)
        self._columns = {name: with_room(column, size) for name, column in self._columns.items()}
        before = self._columns["row"][slots]
        self.count += int(np.count_nonzero(headers["row"]) - np.count_nonzero(before))
        self.changes += int(np.count_nonzero(headers["row"] != before))
        for name, column in self._columns.items():
            column[slots] = headers[name]
        self.size = size

    def slots(self, wanted: Selection = ()) -> Integers:
        with self.lock:
            return np.flatnonzero(inside(self, wanted))

    def free_slots(self, count: int) -> Integers:
        """The lowest slots that hold no crop."""
        freed = np.flatnonzero(self["row"] == 0)[:count] if self.count < self.size else np.empty(0, np.int64)
        return np.concatenate([freed, np.arange(self.size, self.size + count - len(freed))])

    def headers(self, slots: Integers) -> Headers:
        headers = np.empty(len(slots), PLACED)
        with self.lock:
            for name, column in self._columns.items():
                headers[name] = column[slots]
        headers["slot"] = slots
        return headers
