"""Keeping a linker's roll equal to the store, by reading only what has changed."""

import time

import numpy as np

from fusereid.linking.linker import Linker
from fusereid.model.features import Integers
from fusereid_server.storage.crops import Headers, headers_now, in_batches
from fusereid_server.storage.store import Census, Store, all_headers

LATE_SECONDS = 20
"""With several servers, a crop can appear this long after others with higher rows."""
CHECK_SECONDS = 600
"""Everything is compared this often, in case a server died before it told of a change."""
_AT_ONCE = 2**16


class Follower:
    def __init__(self, store: Store, shared: bool) -> None:
        self.store, self.shared = store, shared
        self.census: Census | None = None
        """As it was before the last reading."""
        self._skipped: list[tuple[float, int]] = []
        self._checked = time.monotonic()

    def follow(self, linker: Linker, touched: Integers) -> Integers:
        """`touched` rows may have been labelled or erased. Return the rows that have arrived."""
        census, now = self.store.census(), time.monotonic()
        roll = linker.links.roll
        if len(asked := roll.headers[roll.find(touched)[0]]):
            left = np.concatenate([headers_now(some, self.store.records(some)) for some in in_batches(asked, 1024)])
            linker.remove(np.setdiff1d(asked["row"], left["row"]))
            linker.relabel(left)
        arrived = self._take_new(linker, now) if census != self.census else touched[:0]
        unequal = len(linker.links.roll) != census.crops and census == self.census
        if unequal or (self.shared and now - self._checked > CHECK_SECONDS):
            arrived = np.concatenate([arrived, self._compare_all(linker)])
            self._checked = now
        self.census = census
        return arrived

    def _take_new(self, linker: Linker, now: float) -> Integers:
        self._skipped = [(since, row) for since, row in self._skipped if now - since < LATE_SECONDS]
        last = int(linker.links.roll.rows[-1:].sum())
        after, pages = min([last, *(row for _, row in self._skipped)]), list[Headers]()
        while not pages or len(pages[-1]) == _AT_ONCE:
            pages.append(self.store.page((), int(pages[-1]["row"][-1]) if pages else after, _AT_ONCE)[0])
        found = np.concatenate(pages)
        new = found[~linker.links.roll.find(found["row"])[1]]
        later = new["row"][new["row"] > last]
        rows = np.append(last, later)
        if self.shared and len(holes := np.flatnonzero(np.diff(rows) > 1)):
            self._skipped.append((now, int(rows[holes[0]])))
        linker.add(new)
        return new["row"]

    def _compare_all(self, linker: Linker) -> Integers:
        headers = all_headers(self.store)
        linker.remove(np.setdiff1d(linker.links.roll.rows, headers["row"], assume_unique=True))
        linker.relabel(headers)
        linker.add(new := headers[~linker.links.roll.find(headers["row"])[1]])
        return new["row"]
