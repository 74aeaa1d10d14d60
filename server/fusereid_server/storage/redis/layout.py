"""How a gallery lies in Redis. This is the stored format.

A vector set lives on one shard, so crops are spread by the hash of their id over buckets, each under its own hash tag.
A crop's handle is its header and that hash. It is the crop's name in the vector set and ends each of its index members,
so a search or a scan can be filtered without reading the crop.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from fusereid_server.storage.crops import HEADER, UNLABELLED, Headers, Stored, id_hash
from fusereid_server.storage.selection import Among, Between, Selection
from fusereid_server.storage.state import Space, State

FORMAT_VERSION = 2
HANDLE = np.dtype([*HEADER, ("id", "V16")])
Span = tuple[bytes, bytes]
"""Bounds for `ZRANGEBYLEX`."""
MEMBER_BYTES = 17 + HANDLE.itemsize
"""An index member is its kind, a label's key, a row or a time, and the handle."""
BY_ROW, BY_TIME, BY_CAMERA, BY_TRACK, BY_PERSON = (bytes([kind]) for kind in range(5))
_LABELS = {"person": BY_PERSON, "track": BY_TRACK, "camera": BY_CAMERA}
"""The most telling first."""
_LEAST, _MOST = -(2**63), 2**63 - 2


@dataclass(frozen=True)
class Bucket:
    prefix: bytes

    @property
    def state(self) -> bytes:
        """A hash: the state's version, its two sides, and counters. A shard that lost it lost crops too."""
        return self.prefix + b"state"

    def vectors(self, side: int) -> bytes:
        """A vector set. Even spaces are on side 0, and odd ones on side 1."""
        return self.prefix + (b"vectors", b"next-vectors")[side % 2]

    @property
    def index(self) -> bytes:
        """A sorted set, ordered by its members' bytes."""
        return self.prefix + b"index"

    @property
    def staged(self) -> bytes:
        """A sorted set of the crops that are written but not yet shown: batch and id, by when they were written."""
        return self.prefix + b"staged"

    def notes(self, kind: str) -> bytes:
        return self.prefix + b"notes:" + kind.encode()

    def crop(self, id_hash: bytes) -> bytes:
        return self.prefix + b"crop:" + id_hash.hex().encode()

    def verdict(self, batch: bytes) -> bytes:
        return self.prefix + b"batch:" + batch.hex().encode()


@cache
def buckets(count: int) -> tuple[Bucket, ...]:
    """Their hash slots are evenly spaced, so shards with equal ranges of slots get equal numbers of them."""
    tags: dict[int, bytes] = {}
    for number in itertools.count():
        place, within = divmod(key_slot(tag := b"%d" % number) * count, REDIS_CLUSTER_HASH_SLOTS)
        if abs(within / REDIS_CLUSTER_HASH_SLOTS - 0.5) < 0.1:
            tags.setdefault(place, tag)
        if len(tags) == count:
            break
    return tuple(Bucket(b"fusereid:{%b}:" % tags[place]) for place in range(count))


FIRST = Bucket(b"fusereid:{gallery}:")
"""Holds no crops. Its hash has the state, the number of buckets and the last row. It keeps the verdicts on batches."""


def to_handles(members: list[bytes]) -> Headers:
    """From handles, or from index members."""
    return np.frombuffer(b"".join([member[-HANDLE.itemsize :] for member in members]), HANDLE)


def naming(crop: Stored, header: np.void) -> tuple[bytes, bytes, str, bytes]:
    """The fields of a crop's hash that change with its labels: its handle, index members, record and digest."""
    time, handle = _microseconds(header["captured_at"]), header.tobytes() + id_hash(crop.record.id)
    heads = [_head(BY_ROW, 0, header["row"]), _head(BY_TIME, 0, time)]
    heads += [_head(kind, header[name], time) for name, kind in _LABELS.items() if header[name] != UNLABELLED]
    return handle, b"".join(head + handle for head in heads), crop.record.model_dump_json(), crop.digest


def field_of(space: Space) -> str:
    """Where a crop's hash has its codes."""
    return f"features:{space.fingerprint}" + (f":{space.number}" if space.number else "")


def side_of(space: Space) -> str:
    """How a bucket knows a space: the length of an embedding, and the field."""
    return f"{space.dimensions} {field_of(space)}"


def sides(state: State) -> list[str]:
    return [next((side_of(space) for space in state.spaces if space.number % 2 == side), "") for side in (0, 1)]


def spans(wanted: Selection) -> list[Span]:
    """Parts of the index that between them hold every crop inside the selection, once."""
    times = next((each for each in wanted if isinstance(each, Between) and each.column == "captured_at"), None)
    since, until = map(_microseconds, (times.low, times.high) if times else (-math.inf, math.inf))
    for column, kind in _LABELS.items():
        for each in wanted:
            if isinstance(each, Among) and each.column == column and not each.inverted:
                return [_span(kind, key, since, until) for key in set(each.keys)]
    return [_span(BY_TIME, 0, since, until) if times else rows_after(0)]


def rows_after(row: int) -> Span:
    return _span(BY_ROW, 0, min(row + 1, _MOST), _MOST)


def _span(kind: bytes, label: int, first: int, last: int) -> Span:
    return b"[" + _head(kind, label, first), b"(" + _head(kind, label, last + 1)


def _head(kind: bytes, label: Any, number: Any) -> bytes:
    return kind + (int(label) - _LEAST).to_bytes(8) + (int(number) - _LEAST).to_bytes(8)


def _microseconds(seconds: Any) -> int:
    return round(min(max(float(seconds) * 1e6, _LEAST), _MOST))
