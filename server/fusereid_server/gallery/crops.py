"""A crop on its way into a gallery, and as it is stored."""

import hashlib
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from numpy.typing import ArrayLike

from fusereid.errors import ImageError
from fusereid.model.embedder import Embedder
from fusereid.model.features import Codes, Features, pack
from fusereid.model.imaging import Pixels, Size, decode
from fusereid.schemas import Record
from fusereid_server.gallery.entries import Entries, Space, new_entries
from fusereid_server.refusals import Refusal, about_image


@dataclass(frozen=True)
class Upload:
    image: bytes
    camera_id: str
    captured_at: datetime | None = None
    track_id: str | None = None
    person_id: str | None = None
    id: str | None = None
    filename: str | None = None

    def digest(self) -> bytes:
        fields = (self.camera_id, self.captured_at and self.captured_at.timestamp(), self.track_id, self.person_id)
        return hashlib.sha256(ascii(fields).encode() + self.image).digest()

    def stored(self, row: int, now: float) -> "Stored":
        record = Record(
            id=self.id or uuid.uuid4().hex,
            camera_id=self.camera_id,
            captured_at=self.captured_at or datetime.fromtimestamp(now, UTC),
            track_id=self.track_id,
            person_id=self.person_id,
        )
        return Stored(row, record, self.digest(), self.image)


@dataclass(frozen=True)
class Stored:
    row: int
    record: Record
    digest: bytes
    """Of the upload, to tell a retry from a clash of ids."""
    image: bytes


@dataclass(frozen=True)
class Packed:
    """All that a gallery keeps of some crops."""

    crops: Sequence[Stored]
    entries: Entries
    parts: Codes

    @classmethod
    def of(cls, space: Space, crops: Sequence[Stored], added_at: ArrayLike, features: Features) -> Self:
        entries = new_entries(space, [crop.row for crop in crops], added_at, [crop.record for crop in crops], features)
        return cls(crops, entries, pack(features.parts))


def sort_out(
    uploads: Sequence[Upload], known: Mapping[str, Stored], first_row: int, now: float
) -> tuple[list[Record], dict[int, Stored]]:
    """Each upload's record, and by position those that are new. An id in use may only come again as it was."""
    records, fresh, positions = [], dict[str, Stored](), []
    for position, upload in enumerate(uploads):
        crop = (fresh.get(upload.id) or known.get(upload.id)) if upload.id else None
        if crop is None:
            crop = upload.stored(first_row + len(fresh), now)
            fresh[crop.record.id] = crop
            positions.append(position)
        elif crop.digest != upload.digest():
            cause = f"the id {upload.id} is taken by a different image or different fields"
            raise about_image(409, "id_taken", cause, position, upload.filename)
        records.append(crop.record)
    return records, dict(zip(positions, fresh.values(), strict=True))


def embed_again(crops: Sequence[Stored], size: Size, embedder: Embedder) -> Features:
    def pixels(crop: Stored) -> Pixels:
        try:
            return decode(crop.image, size)
        except ImageError as error:
            raise ImageError(f"crop {crop.record.id}: {error}. Erase it, then repeat the command") from error

    return embedder.embed(crops, pixels)


def id_hash(crop_id: str) -> bytes:
    return hashlib.blake2b(crop_id.encode(), digest_size=16).digest()


def not_found(crop_id: str) -> Refusal:
    return Refusal(404, "not_found", f"there is no crop with the id {crop_id}")
