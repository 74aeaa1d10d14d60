"""What the gallery asks of a back end. `tests/server/storage/test_contract.py` holds both to it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fusereid.model.features import Codes, Integers
from fusereid.schemas import Record
from fusereid.search.candidates import Probe
from fusereid_server.storage.crops import Batch, Headers, Note, Stored
from fusereid_server.storage.selection import GroupBy, Mask, Selection
from fusereid_server.storage.state import Space, State

MARKS = "marks"
"""The kind of note that a batch's marks become."""
SMALL_NOTE = 256
"""A note of up to this many bytes is taken even by a store that is full."""
IndexInUse = tuple[Literal["exact", "ivf", "redis"], Literal["cpu", "cuda"]]


class Census(NamedTuple):
    crops: int
    changes: int
    """Grows by one for each crop that is added or erased."""


class Vectors(NamedTuple):
    headers: Headers
    codes: Codes


class Cameras(NamedTuple):
    """For each camera: one of its crops, how many it has, and the first and last times."""

    headers: Headers
    counts: Integers
    first: NDArray[np.float64]
    last: NDArray[np.float64]

    @classmethod
    def of(cls, headers: Headers, counts: Integers, first: NDArray[np.float64], last: NDArray[np.float64]) -> Cameras:
        """From any number of entries for each camera."""
        order = headers["camera"].argsort()
        starts = np.unique(headers["camera"][order], return_index=True)[1]
        spans = np.minimum.reduceat(first[order], starts), np.maximum.reduceat(last[order], starts)
        return cls(headers[order[starts]], np.add.reduceat(counts[order], starts), *spans)


class Store(Protocol):
    """Every write is safe from a crash once it returns. A crop that has been erased meanwhile is left out of replies.

    A method that is given a space or a version that the state no longer has raises `Changed`.
    """

    name: str
    """For messages. It holds no password."""

    def close(self) -> None: ...

    def keep_up(self) -> None:
        """The store's own background work, called every second."""

    # The state

    def state(self) -> State | None:
        """None for a gallery that is yet to be made."""

    def change(self, state: State) -> None:
        """Put this in the place of the version before it."""

    def sweep(self) -> None:
        """Free the vectors of spaces that the state no longer has."""

    # Notes: small records of any kind

    def notes(self, kind: str, keys: Sequence[bytes] | None = None) -> Iterator[Note]:
        """A key that was written more than once may come with any of its values, and always with the last."""

    def note(self, kind: str, notes: Sequence[Note]) -> None: ...

    def forget(self, kind: str, keys: Sequence[bytes] | None = None) -> None: ...

    # Writing crops

    def add(self, batch: Batch) -> bool:
        """All or none. False if one of the ids is taken."""

    def relabel(self, headers: Headers, crops: Sequence[Stored]) -> Mask:
        """Give each crop its new record and digest, if it still has that header. Says which had."""

    def remove(self, headers: Headers) -> int:
        """Return how many were there."""

    def purge(self) -> bool:
        """Get removed crops out of the store's files. False if a reader is in the way."""

    def settle(self, abort: bool = False) -> None:
        """Show every batch that is sure to be added. With `abort`, also fail those that are not sure yet."""

    # Reading crops

    def census(self) -> Census: ...

    def cameras(self) -> Cameras: ...

    def find(self, id_hashes: Sequence[bytes]) -> Headers: ...

    def scan(self, wanted: Selection = ()) -> Iterator[Headers]:
        """In one or more batches, in no order. Writing in between does no harm."""

    def page(self, wanted: Selection, after: int, count: int) -> tuple[Headers, int]:
        """The first crops past a row, in order, and how many the whole selection has."""

    def sample(self, count: int) -> Headers:
        """About that many, spread evenly over the gallery."""

    def records(self, headers: Headers) -> dict[int, Record]:
        """By row."""

    def crops(self, headers: Headers) -> dict[int, Stored]:
        """By row."""

    # Vectors

    def vectors(self, space: Space, headers: Headers) -> Vectors:
        """Of those crops that have them, in any order."""

    def fill(self, space: Space, vectors: Vectors) -> None: ...

    def prepare(self, space: Space) -> None:
        """Get ready for `nearest` in a space that has every crop."""

    def nearest(self, space: Space, probe: Probe, count: int, wanted: Selection, by: GroupBy | None) -> Vectors:
        """The crops inside a selection whose embeddings are nearest."""

    def index_in_use(self, space: Space) -> IndexInUse: ...


def all_headers(store: Store) -> Headers:
    """In order of arrival."""
    headers = np.concatenate(list(store.scan()))
    ordered: Headers = headers[np.unique(headers["row"], return_index=True)[1]]
    return ordered
