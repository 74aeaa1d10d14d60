"""The gallery's operations. Each change is committed to the store first, and shown to searches after."""

import hashlib
import shutil
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from fusereid.bundle import Manifest
from fusereid.errors import FusereidError
from fusereid.features import Features, Integers, pack
from fusereid.files import sync
from fusereid.schemas import Filter, Labelling, Match, Page, QueryOptions, Record
from fusereid_server.gallery.catalog import Catalog
from fusereid_server.gallery.entries import Space, label_entries, new_entries
from fusereid_server.gallery.folder import SNAPSHOT, STORE, discard_reembedding, locked
from fusereid_server.gallery.search import search
from fusereid_server.gallery.shortlist import Shortlister
from fusereid_server.gallery.store import Store, Stored
from fusereid_server.refusals import Refusal, about_image

EXACT_UP_TO = 50_000
RESERVED_BYTES = 64 * 2**20
"""Uploads leave this much of the disk free, because erasing needs room too."""
ERASE_BATCH = 256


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

    def record(self, now: float) -> Record:
        return Record(
            id=self.id or uuid.uuid4().hex,
            camera_id=self.camera_id,
            captured_at=self.captured_at or datetime.fromtimestamp(now, UTC),
            track_id=self.track_id,
            person_id=self.person_id,
        )


class Gallery:
    def __init__(self, folder: Path, manifest: Manifest, gpu: bool = False, exact_up_to: int = EXACT_UP_TO) -> None:
        self.folder, self.manifest = folder, manifest
        self._writing = threading.Lock()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(locked(folder))
            self.store = stack.enter_context(closing(Store(folder / STORE, Space.of(manifest))))
            sync(folder.resolve().parent)
            if self.store.space != Space.of(manifest):
                raise FusereidError(
                    f"the gallery {folder} was embedded by model {self.store.space.fingerprint}, and this is model "
                    f"{manifest.fingerprint}. Serve it with its own --model, or convert it with `fusereid reembed`"
                )
            # The last process may have been killed between an erasure's commit and this step.
            self._log_holds_erased = not self.store.database.empty_log(wait=False)
            self._last_row = self.store.last_row()
            self._catalog = Catalog(self.store.space, self.store.slot_count())
            for entries in self.store.all_entries():
                self._catalog.put(self._catalog.size + np.arange(len(entries)), entries)
            self.shortlister = Shortlister(self._catalog, folder / SNAPSHOT, exact_up_to, gpu)
            self._resources = stack.pop_all()

    def __len__(self) -> int:
        return self._catalog.count

    def close(self) -> None:
        with self._writing:
            self._resources.close()

    def add(self, uploads: Sequence[Upload], features: Features) -> list[Record]:
        """Store all or none. An upload that repeats an earlier one with the same id gets that one's record."""
        with self._writing:
            now = time.time()
            slots = self._catalog.free_slots(len(uploads))
            records, positions, fresh = [], [], dict[str, Stored]()
            for position, upload in enumerate(uploads):
                crop = (fresh.get(upload.id) or self.store.find(upload.id)) if upload.id else None
                if crop is None:
                    row, slot = self._last_row + 1 + len(fresh), int(slots[len(fresh)])
                    crop = Stored(row, slot, upload.record(now), upload.digest(), upload.image)
                    fresh[crop.record.id] = crop
                    positions.append(position)
                elif crop.digest != upload.digest():
                    cause = f"the id {upload.id} is taken by a different image or different fields"
                    raise about_image(409, "id_taken", cause, position, upload.filename)
                records.append(crop.record)
            if fresh:
                self._insert(list(fresh.values()), features[positions], now)
            return records

    def query(self, crops: Features, options: QueryOptions) -> list[Match]:
        return search(self.store, self.shortlister, self.manifest, crops, options)

    def get(self, crop_id: str) -> Stored:
        crop = self.store.find(crop_id)
        if crop is None:
            raise _not_found(crop_id)
        return crop

    def page(self, wanted: Filter, after: int, limit: int) -> Page:
        """Records in order of arrival. `after` is a row, so adding and erasing do not shift later pages."""
        rows = self.shortlister.matching(wanted)
        later = rows[rows > after]
        shown = np.sort(np.partition(later, limit)[:limit] if len(later) > limit else later)
        items = [record for _, record in sorted(self.store.records(shown).items())]
        return Page(items=items, total=len(rows), next=str(shown[-1]) if len(later) > limit else None)

    def relabel(self, crop_id: str, changes: Labelling) -> Record:
        with self._writing:
            crop = self.get(crop_id)
            record = crop.record.model_copy(update=changes.model_dump(exclude_unset=True))
            slots = np.array([crop.slot])
            entries, parts = self.store.vectors(slots)
            label_entries(entries := entries.copy(), [record])
            discard_reembedding(self.folder)
            self.store.put([replace(crop, record=record)], entries, parts)
            self.shortlister.put(slots, entries)
            return record

    def erase_one(self, crop_id: str, erased: Callable[[int], None] | None = None) -> None:
        def slots() -> Integers:
            crop = self.store.find(crop_id)
            return np.array([crop.slot] if crop else [], np.int64)

        if not self._erase(slots, erased):
            raise _not_found(crop_id)

    def erase(self, wanted: Filter, erased: Callable[[int], None] | None = None) -> int:
        return self._erase(lambda: np.flatnonzero(self._catalog.select(wanted)), erased)

    def expire(self, before: float, erased: Callable[[int], None] | None = None) -> int:
        return self._erase(lambda: np.flatnonzero(self._catalog.older_than(before)), erased)

    def finish_erasing(self) -> None:
        """Clear erased crops out of the write-ahead log, if a backup kept that from happening at the time."""
        with self._writing:
            self._log_holds_erased = self._log_holds_erased and not self.store.database.empty_log(wait=False)

    def _insert(self, crops: list[Stored], features: Features, now: float) -> None:
        # Erasing frees room inside the file and none on the disk, so that room stands in for some of the reserve.
        room = shutil.disk_usage(self.folder).free + min(self.store.reusable_bytes(), RESERVED_BYTES // 2)
        if room < RESERVED_BYTES + 2 * sum(len(crop.image) for crop in crops):
            raise Refusal(507, "storage", "the gallery's disk is full; nothing was stored. Erase crops or free space")
        records = [crop.record for crop in crops]
        entries = new_entries(self.store.space, [crop.row for crop in crops], now, records, features)
        self.store.put(crops, entries, pack(features.parts))
        self._last_row = crops[-1].row
        self.shortlister.put(np.array([crop.slot for crop in crops]), entries)

    def _erase(self, choose: Callable[[], Integers], erased: Callable[[int], None] | None) -> int:
        """Erase in batches, between which uploads go on. `erased` hears the count even if this then fails."""
        with self._writing:
            chosen = choose()
            rows = self._catalog["row"][chosen]
        count = 0
        try:
            for start in range(0, len(chosen), ERASE_BATCH):
                count += self._erase_batch(chosen[start : start + ERASE_BATCH], rows[start : start + ERASE_BATCH])
        finally:
            if erased is not None and count:
                erased(count)
        with self._writing:
            if self._log_holds_erased and not self.store.database.empty_log():
                raise Refusal(
                    503,
                    "erasure_pending",
                    "the crops are gone from all results, but a running backup keeps their bytes in the "
                    "gallery's files until it ends; repeat the request to confirm",
                )
            self._log_holds_erased = False
        return count

    def _erase_batch(self, slots: Integers, rows: Integers) -> int:
        with self._writing:
            present = self._catalog["row"][slots] == rows
            if present.any():
                discard_reembedding(self.folder)
                self.store.erase(slots[present], rows[present])
                self._log_holds_erased = True
                self.shortlister.put(slots[present], np.zeros(present.sum(), self.store.space.entry_type))
            return int(present.sum())


def _not_found(crop_id: str) -> Refusal:
    return Refusal(404, "not_found", f"there is no crop with the id {crop_id}")
