"""How a gallery lies in Redis. This is the stored format.

A vector set lives on one shard, so crops are spread by the hash of their id over buckets, each under its own hash tag.
A crop's handle is its header and that hash. It is the crop's name in the vector set and ends each of its index members,
so a search or a scan can be filtered without reading the crop.
"""

import itertools
import json
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from fusereid.schemas import Filter
from fusereid_server.gallery.entries import HEADER, UNLABELLED, key

FORMAT_VERSION = 1
HANDLE = np.dtype([*HEADER, ("id", "V16")])
Handles = NDArray[np.void]
Span = tuple[bytes, bytes]
"""Bounds for `ZRANGEBYLEX`."""
MEMBER_BYTES = 17 + HANDLE.itemsize
"""An index member is its kind, a label's key, a row or a time, and the handle."""
BY_ROW, BY_TIME, BY_CAMERA, BY_TRACK, BY_PERSON = (bytes([kind]) for kind in range(5))
_LABELS = {"camera": BY_CAMERA, "track": BY_TRACK, "person": BY_PERSON}
_LEAST, _MOST = -(2**63), 2**63 - 2


@dataclass(frozen=True)
class Bucket:
    prefix: bytes

    @property
    def state(self) -> bytes:
        """A hash: the format, the model, whether it is open, and counters. A shard that lost it lost crops too."""
        return self.prefix + b"state"

    @property
    def vectors(self) -> bytes:
        return self.prefix + b"vectors"

    @property
    def index(self) -> bytes:
        """A sorted set, ordered by its members' bytes."""
        return self.prefix + b"index"

    @property
    def staged(self) -> bytes:
        """A sorted set of the crops that are written but not yet shown: batch and id, by when they were written."""
        return self.prefix + b"staged"

    @property
    def next_vectors(self) -> bytes:
        """Those of the model that the gallery is being re-embedded by."""
        return self.prefix + b"next-vectors"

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
"""Holds no crops. Its state gives the number of buckets and the last row, and it keeps the verdicts on batches."""


def to_handles(members: list[bytes]) -> Handles:
    """From handles, or from index members."""
    return np.frombuffer(b"".join([member[-HANDLE.itemsize :] for member in members]), HANDLE)


def members(handle: np.void) -> bytes:
    time, tail = _microseconds(handle["captured_at"]), handle.tobytes()
    heads = [_head(BY_ROW, 0, handle["row"]), _head(BY_TIME, 0, time)]
    heads += [_head(kind, handle[name], time) for name, kind in _LABELS.items() if handle[name] != UNLABELLED]
    return b"".join(head + tail for head in heads)


def attributes(handle: np.void) -> str:
    """What a vector set filters on. Its strings match only plain ASCII, so labels are numbers."""
    codes = {name: _code(handle[name]) for name in _LABELS}
    return json.dumps(codes | {"time": _microseconds(handle["captured_at"])}, separators=(",", ":"))


def expression(wanted: Filter) -> str:
    terms = [
        f"{negation}(.camera in {[_code(key(name)) for name in names]})"
        for names, negation in ((wanted.cameras, ""), (wanted.exclude_cameras, "!"))
        if names
    ]
    for bound, relation in ((wanted.since, ">="), (wanted.until, "<=")):
        if bound:
            terms.append(f".time {relation} {_microseconds(bound.timestamp())}")
    for name, label in (("track", wanted.track_id), ("person", wanted.person_id)):
        if label is not None:
            terms.append(f".{name} == {_code(key(label))}")
    return " && ".join(terms)


def spans(wanted: Filter) -> list[Span]:
    """Parts of the index that between them hold every crop inside the filter, once."""
    since = _microseconds(wanted.since.timestamp()) if wanted.since else _LEAST
    until = _microseconds(wanted.until.timestamp()) if wanted.until else _MOST
    for kind, labels in ((BY_PERSON, [wanted.person_id]), (BY_TRACK, [wanted.track_id]), (BY_CAMERA, wanted.cameras)):
        if any(labels):
            return [_span(kind, key(label), since, until) for label in set(labels)]
    return [_span(BY_TIME, 0, since, until)]


def rows_after(row: int) -> Span:
    return _span(BY_ROW, 0, min(row + 1, _MOST), _MOST)


def captured_until(seconds: float) -> Span:
    return _span(BY_TIME, 0, _LEAST, max(_LEAST, _microseconds(seconds)))


def _span(kind: bytes, label: int, first: int, last: int) -> Span:
    return b"[" + _head(kind, label, first), b"(" + _head(kind, label, last + 1)


def _head(kind: bytes, label: Any, number: Any) -> bytes:
    return kind + (int(label) - _LEAST).to_bytes(8) + (int(number) - _LEAST).to_bytes(8)


def _microseconds(seconds: Any) -> int:
    return round(float(seconds) * 1e6)


def _code(label: Any) -> int:
    """Short enough to be exact in the doubles that a filter computes with."""
    return int(label) & (2**48 - 1)
