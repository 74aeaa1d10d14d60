"""What the process that holds a folder keeps in memory: the catalog, and a shortlister for each space in use."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from fusereid.model.features import Codes, Integers
from fusereid_server.faults import Changed
from fusereid_server.storage.crops import HEADER, Headers
from fusereid_server.storage.index.catalog import Catalog
from fusereid_server.storage.index.shortlist import Indexing, Shortlister
from fusereid_server.storage.state import Space

log = logging.getLogger(__name__)


class Memory:
    def __init__(self, catalog: Catalog, snapshot_path: Path, indexing: Indexing) -> None:
        self.catalog, self._snapshot_path, self._indexing = catalog, snapshot_path, indexing
        self.shortlisters: dict[Space, Shortlister] = {}

    def __getitem__(self, space: Space) -> Shortlister:
        if (shortlister := self.shortlisters.get(space)) is None:
            raise Changed
        return shortlister

    def load(self, space: Space, stored: Iterable[tuple[Integers, Headers]]) -> None:
        """`stored` gives slots, and the `row` and `codes` in each. Writes go on meanwhile."""
        with self.catalog.lock:
            shortlister = self.shortlisters[space] = Shortlister(
                self.catalog, space, self._snapshot_path, self._indexing
            )
        for slots, found in stored:
            with self.catalog.lock:  # A slot that has changed since it was read was put in by whoever changed it.
                same = self.catalog.hold(slots, found["row"])
                shortlister.put(slots[same], found["codes"][same])
        shortlister.start()

    def show(self, slots: Integers, headers: Headers, vectors: Mapping[Space, Codes]) -> None:
        """Take in new crops. A space that is not written any more must not be searched either."""
        with self.catalog.lock:
            self.shortlisters = {space: each for space, each in self.shortlisters.items() if space in vectors}
            self.catalog.put(slots, headers)
            for space, shortlister in self.shortlisters.items():
                shortlister.put(slots, vectors[space])

    def hide(self, slots: Integers) -> None:
        with self.catalog.lock:
            empty = {space: np.zeros((len(slots), space.dimensions), np.int8) for space in self.shortlisters}
            self.show(slots, np.zeros(len(slots), HEADER), empty)

    def keep_up(self, spaces_now: Callable[[], list[Space]]) -> None:
        """Only the newest space's index is rebuilt: the other is about to go."""
        with self.catalog.lock:
            spaces = spaces_now()
            self.shortlisters = {space: each for space, each in self.shortlisters.items() if space in spaces}
            newest = next(reversed(self.shortlisters.values()), None)
        if newest is not None and newest.needs_rebuild():
            started = time.monotonic()
            newest.rebuild()
            seconds = round(time.monotonic() - started, 1)
            log.info("index rebuilt", extra={"crops": self.catalog.count, "seconds": seconds})
