"""Knowing a picture again, even once its crop is erased, without keeping anything that shows it.

A picture's keyed digest has two halves. The first is its mark. The second hides the hash of its crop's id, so only
someone who has the picture can tell which crop a mark was for.
"""

import hashlib
import hmac
from collections.abc import Sequence
from typing import NamedTuple

from fusereid_server.storage.crops import Note, Stored, id_hash
from fusereid_server.storage.store import MARKS, Store

MOST_COPIES = 8
_HALF = 16


class Mark(NamedTuple):
    key: bytes
    pad: bytes

    @classmethod
    def of(cls, secret: str, image: bytes) -> Mark:
        digest = hmac.digest(secret.encode(), image, "sha256")
        return cls(digest[:_HALF], digest[_HALF:])

    def sealed(self, hashed_id: bytes) -> bytes:
        """Sealing twice unseals."""
        return (int.from_bytes(hashed_id) ^ int.from_bytes(self.pad)).to_bytes(_HALF)


def picture_id(image: bytes) -> str:
    """The id of a crop that is stored once: two requests that bring the same picture then cannot both store it."""
    return hashlib.sha256(image).hexdigest()[:20]


def marks_of(secret: str, crops: Sequence[Stored]) -> list[Note]:
    marks = (Mark.of(secret, crop.image) for crop in crops)
    return [(mark.key, mark.sealed(id_hash(crop.record.id))) for mark, crop in zip(marks, crops, strict=True)]


class Marker:
    """Marks crops that are stored already. Format 1 held many pictures twice, and their marks name each copy."""

    def __init__(self, store: Store, secret: str) -> None:
        self._store, self._secret, self._sealed = store, secret, dict[bytes, bytes]()

    def mark(self, crops: Sequence[Stored]) -> None:
        marks = marks_of(self._secret, crops)
        for key, sealed in marks:
            self._sealed[key] = (self._sealed.get(key, b"") + sealed)[-MOST_COPIES * _HALF :]
        self._store.note(MARKS, [(key, self._sealed[key]) for key, _ in marks])


def recall(store: Store, secret: str, images: Sequence[bytes]) -> dict[bytes, list[bytes]]:
    """For each picture that was ever stored, the hashes of the ids that it had."""
    marks = {(mark := Mark.of(secret, image)).key: (mark, image) for image in images}
    known: dict[bytes, list[bytes]] = {}
    for key, sealed in store.notes(MARKS, list(marks)):
        mark, image = marks[key]
        copies = range(0, len(sealed), _HALF)
        known.setdefault(image, []).extend(mark.sealed(sealed[start : start + _HALF]) for start in copies)
    return known
