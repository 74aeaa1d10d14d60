"""A crop as it is stored. This is part of the stored formats."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fusereid.labels import canonical, identifier
from fusereid.linking.roll import HEADER as HEADER
from fusereid.model.features import Codes
from fusereid.schemas import Record
from fusereid_server.storage.state import Space

Headers = NDArray[np.void]
"""Those that a store gives out have a further field, by which it finds the crops again."""
UNLABELLED = 0
Note = tuple[bytes, bytes]
"""A key and its value."""


@dataclass(frozen=True)
class Stored:
    row: int
    added_at: float
    record: Record
    digest: bytes
    """Of the upload, to tell a repeat from a change."""
    image: bytes


@dataclass(frozen=True)
class Batch:
    """Crops to add. Either all have their rows, or all have zero and the store numbers them."""

    version: int
    """Of the state whose spaces these are."""
    crops: Sequence[Stored]
    vectors: Mapping[Space, Codes]
    marks: Sequence[Note] = field(default=())
    """One for each crop, or none. They outlive the crops."""


def camera_key(name: str) -> int:
    return _key(canonical(name))


def label_key(label: str | None) -> int:
    name = label and identifier(label)
    return _key(name) if name else UNLABELLED


def id_hash(crop_id: str) -> bytes:
    return hashlib.blake2b(crop_id.encode(), digest_size=16).digest()


def headers_of(crops: Sequence[Stored]) -> Headers:
    def values(crop: Stored) -> tuple[float, ...]:
        record = crop.record
        labels = camera_key(record.camera_id), label_key(record.track_id), label_key(record.person_id)
        return crop.row, crop.added_at, record.captured_at.timestamp(), *labels

    return np.array([values(crop) for crop in crops], HEADER)


def headers_now(headers: Headers, records: Mapping[int, Record]) -> Headers:
    """Those that have a record, with what it says now."""
    headers = headers[np.isin(headers["row"], list(records))]
    now = headers_of([Stored(row, at, records[row], b"", b"") for row, at in headers[["row", "added_at"]].tolist()])
    for name, _ in HEADER:
        headers[name] = now[name]
    return headers


def bare(headers: Headers) -> Headers:
    """Without the store's own field."""
    return headers[[name for name, _ in HEADER]].astype(HEADER)


def in_batches(headers: Headers, size: int = 64) -> Iterator[Headers]:
    return (headers[start : start + size] for start in range(0, len(headers), size))


def _key(name: str) -> int:
    """A name as a 64-bit number, so that filters compare integers."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little", signed=True)
