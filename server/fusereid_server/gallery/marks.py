"""Knowing a picture again, even once its crop is erased, without keeping anything that shows it.

A picture's keyed digest has two halves. The first is its mark. The second hides the hash of its crop's id, so only
someone who has the picture can tell which crop a mark was for.
"""

import hashlib
import hmac
import re
from collections.abc import Sequence
from typing import NamedTuple

from fusereid_server.storage.crops import Note, Stored, id_hash
from fusereid_server.storage.store import MARKS, Store


class Mark(NamedTuple):
    key: bytes
    pad: bytes

    @classmethod
    def of(cls, secret: str, image: bytes) -> "Mark":
        digest = hmac.digest(secret.encode(), image, "sha256")
        return cls(digest[:16], digest[16:])

    def sealed(self, hashed_id: bytes) -> bytes:
        """Sealing twice unseals."""
        return (int.from_bytes(hashed_id) ^ int.from_bytes(self.pad)).to_bytes(len(self.pad))


def picture_id(image: bytes) -> str:
    """The id of a crop that is stored once: two requests that bring the same picture then cannot both store it."""
    return hashlib.sha256(image).hexdigest()[:20]


def is_picture_id(crop_id: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{20}", crop_id))


def marks_of(secret: str, crops: Sequence[Stored]) -> list[Note]:
    marks = (Mark.of(secret, crop.image) for crop in crops)
    return [(mark.key, mark.sealed(id_hash(crop.record.id))) for mark, crop in zip(marks, crops, strict=True)]


def recall(store: Store, secret: str, images: Sequence[bytes]) -> dict[bytes, list[bytes]]:
    """For each picture that was ever stored, the hashes of the ids that it had."""
    marks = {(mark := Mark.of(secret, image)).key: (mark, image) for image in images}
    known: dict[bytes, list[bytes]] = {}
    for key, sealed in store.notes(MARKS, list(marks)):
        mark, image = marks[key]
        known.setdefault(image, []).append(mark.sealed(sealed))
    return known
