"""Storing crops: under the ids that a caller gives, or each picture once."""

import hashlib
import random
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from fusereid.model.features import Codes
from fusereid.schemas import Outcome, Record
from fusereid_server.embedding.model import Picture
from fusereid_server.faults import IdTaken, TooOld, Unavailable
from fusereid_server.gallery.gallery import Gallery
from fusereid_server.gallery.marks import marks_of, picture_id, recall
from fusereid_server.gallery.records import relabel_crops
from fusereid_server.storage.crops import Batch, Stored, id_hash
from fusereid_server.storage.state import Space

PATIENCE_SECONDS = 15
"""For another request that holds one of the ids. It is longer than a dead server's batch holds them."""
_FIELDS = ("camera_id", "captured_at", "track_id", "person_id")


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

    def picture(self, place: int) -> Picture:
        return Picture(self.image, place, self.filename)

    def given(self) -> dict[str, object]:
        return {name: value for name in _FIELDS if (value := getattr(self, name)) is not None}

    def stored(self, now: float) -> Stored:
        defaults = {"id": self.id or uuid.uuid4().hex, "captured_at": datetime.fromtimestamp(now, UTC)}
        return Stored(0, now, Record.model_validate(defaults | self.given()), self.digest(), self.image)

    def applied_to(self, copies: Sequence[Stored]) -> list[Stored]:
        """Those that it changes. What is sent again as it was does not undo a label that was changed since.

        Several copies of one picture may be of different times and cameras, but they are of one person.
        """
        copies, digest = [crop for crop in copies if crop.record.id == self.id] or copies, self.digest()
        given = {name: value for name, value in self.given().items() if len(copies) == 1 or name == "person_id"}
        return [
            replace(crop, record=record, digest=digest)
            for crop in copies
            if crop.digest != digest and (record := crop.record.model_copy(update=given)) != crop.record
        ]


def add(gallery: Gallery, uploads: Sequence[Upload]) -> list[Record]:
    """Store all or none. An upload that repeats an earlier one with the same id gets that one's record."""
    for place, upload in enumerate(uploads):
        if _too_old(gallery, upload):
            cause = f"it is older than the {gallery.retention_days:g} days for which this gallery keeps crops"
            raise TooOld.about(upload.picture(place).culprit(), cause)
    for now in _attempts(gallery):
        found = gallery.store.find([id_hash(upload.id) for upload in uploads if upload.id])
        known = {crop.record.id: crop for crop in gallery.store.crops(found).values()} if len(found) else {}
        records, fresh = [], {}
        for place, upload in enumerate(uploads):
            if (crop := known.get(upload.id or "")) is None:
                crop = fresh[place] = upload.stored(now)
                known[crop.record.id] = crop
            elif crop.digest != upload.digest():
                cause = f"the id {upload.id} is taken by a different image or different fields"
                raise IdTaken.about(upload.picture(place).culprit(), cause)
            records.append(crop.record)
        if _store(gallery, uploads, fresh):
            break
    return records


def add_once(gallery: Gallery, uploads: Sequence[Upload]) -> list[Outcome]:
    """Store the pictures that the gallery has never held. One that it holds takes the fields that are given.

    An upload's id only says which crop is meant, should the gallery hold that picture several times.
    """
    store, outcomes = gallery.store, dict[int, Outcome]()
    ids = {name for upload in uploads for name in (upload.id, picture_id(upload.image)) if name}
    for now in _attempts(gallery):
        ever = recall(store, gallery.secret, [upload.image for upload in uploads])
        headers = store.find(list(set(map(id_hash, ids)).union(*ever.values())))
        held: dict[bytes, list[Stored]] = {}
        for crop in store.crops(headers).values():
            held.setdefault(crop.image, []).append(crop)
        fresh, changed, seen = dict[int, Stored](), list[Stored](), set[bytes]()
        for place, upload in enumerate(uploads):
            if upload.image in seen:
                outcomes[place] = "repeated"
            elif _too_old(gallery, upload):
                outcomes[place] = "too_old"
            elif upload.image in held:
                changed += (updated := upload.applied_to(held[upload.image]))
                outcomes[place] = "updated" if updated else "present"
            elif upload.image in ever:
                outcomes[place] = "erased"
            else:
                outcomes[place], fresh[place] = "added", replace(upload, id=picture_id(upload.image)).stored(now)
            seen.add(upload.image)
        if _store(gallery, uploads, fresh) and relabel_crops(gallery, headers, changed):
            break
    return list(outcomes.values())


def _too_old(gallery: Gallery, upload: Upload) -> bool:
    return upload.captured_at is not None and upload.captured_at.timestamp() < gallery.kept_since()


def _attempts(gallery: Gallery) -> Iterator[float]:
    """The time, for each try. Another is needed when some other request got to the same crops first."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    yield time.time()
    while True:
        time.sleep(random.uniform(0.01, 0.2))
        gallery.store.settle()
        last = time.monotonic() > deadline
        yield time.time()
        if last:
            raise Unavailable("another request is storing the same ids")


def _store(gallery: Gallery, uploads: Sequence[Upload], fresh: dict[int, Stored]) -> bool:
    """`fresh` has the crops by their place among the uploads. False if an id has been taken meanwhile."""
    if not fresh:
        return True
    crops, vectors = list(fresh.values()), dict[Space, Codes]()
    pictures = [uploads[place].picture(place) for place in fresh]
    marks = marks_of(gallery.secret, crops)

    def write() -> bool:
        state, models = gallery.writing()
        for space in state.spaces:
            if space not in vectors:
                vectors[space] = space.pack(models[space].embed(pictures))
        return gallery.store.add(Batch(state.version, crops, {space: vectors[space] for space in state.spaces}, marks))

    return gallery.following(write)
