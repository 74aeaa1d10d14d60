"""The gallery's operations. Each change is committed to the store first, and shown to searches after."""

import logging
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from fusereid.errors import FusereidError
from fusereid.machine.files import sync
from fusereid.model.bundle import Manifest
from fusereid.model.features import Features, Floats, Integers
from fusereid.schemas import CameraStats, Filter, GroupBy, Labelling, Page, Record, Stats
from fusereid.search.site import spread_over
from fusereid.times import moment
from fusereid_server.gallery.crops import Packed, Stored, Upload, not_found, sort_out
from fusereid_server.gallery.embedded.catalog import Catalog
from fusereid_server.gallery.embedded.folder import INCOMING, SNAPSHOT, STORE, discard_reembedding, locked
from fusereid_server.gallery.embedded.shortlist import Shortlister
from fusereid_server.gallery.embedded.store import Store
from fusereid_server.gallery.entries import Space, label_entries
from fusereid_server.gallery.gallery import Census, Erased, Gallery, Shortlist, tally
from fusereid_server.gallery.selection import first_after, inside, older_than
from fusereid_server.refusals import Refusal

log = logging.getLogger(__name__)
EXACT_UP_TO = 50_000
RESERVED_BYTES = 64 * 2**20
"""Uploads leave this much of the disk free, because erasing needs room too."""
ERASE_BATCH = 256


class Addition(NamedTuple):
    uploads: Sequence[Upload]
    features: Features
    records: Future[list[Record]]


class EmbeddedGallery(Gallery):
    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        gpu: bool = False,
        exact_up_to: int = EXACT_UP_TO,
        camera_correction: bool = True,
    ) -> None:
        super().__init__(manifest, camera_correction)
        self.folder = folder
        self._writing = threading.Lock()
        self._waiting = deque[Addition]()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(locked(folder))
            if (folder / INCOMING).exists():
                raise FusereidError(f"the gallery {folder} is half copied; repeat `fusereid migrate` to finish it")
            self.store = stack.enter_context(closing(Store(folder / STORE, Space.of(manifest))))
            sync(folder.resolve().parent)
            self.store.space.require_same(Space.of(manifest), folder)
            # The last process may have been killed between an erasure's commit and this step.
            self._log_holds_erased = not self.store.database.empty_log(wait=False)
            self._last_row = self.store.last_row()
            self._catalog = Catalog(self.store.space, self.store.slot_count())
            for entries in self.store.all_entries():
                self._catalog.put(self._catalog.size + np.arange(len(entries)), entries)
            self.shortlister = Shortlister(self._catalog, folder / SNAPSHOT, exact_up_to, gpu)
            self._resources = stack.pop_all()

    def close(self) -> None:
        with self._writing:
            self._resources.close()

    def census(self) -> Census:
        return Census(self._catalog.count, self._catalog.changes)

    def index_in_use(self) -> tuple[Literal["exact", "ivf"], Literal["cpu", "cuda"]]:
        index = self.shortlister.index
        return ("exact", "cpu") if index is None else (index.kind, index.device)

    def sample(self, count: int) -> Shortlist:
        slots, rows = self.shortlister.matching(None, "slot", "row")
        chosen = spread_over(len(slots), count)
        return self._shortlist(slots[chosen], rows[chosen])

    def shortlist(self, probe: Floats, count: int, wanted: Filter, by: GroupBy | None) -> Shortlist:
        return self._shortlist(*self.shortlister.nearest(probe, count, wanted, by))

    def add(self, uploads: Sequence[Upload], features: Features) -> list[Record]:
        """Whoever gets the lock commits for all who wait, so that they share one sync of the disk."""
        self._waiting.append(addition := Addition(uploads, features, Future()))
        with self._writing:
            if not addition.records.done():
                group = [self._waiting.popleft() for _ in range(len(self._waiting))]
                try:
                    self._commit(group)
                except Exception as error:
                    for each in group:
                        if not each.records.done():
                            each.records.set_exception(error)
        return addition.records.result()

    def get(self, crop_id: str) -> Stored:
        return self._find(crop_id)[1]

    def page(self, wanted: Filter, after: int, limit: int) -> Page:
        (rows,) = self.shortlister.matching(wanted, "row")
        shown, following = first_after(rows, after, limit)
        items = [record for _, record in sorted(self.store.records(rows[shown]).items())]
        return Page(items=items, total=len(rows), next=following)

    def stats(self) -> Stats:
        rows, cameras, times = self.shortlister.matching(None, "row", "camera", "captured_at")
        order = cameras.argsort()
        _, starts, counts = np.unique(cameras[order], return_index=True, return_counts=True)
        named = rows[order[starts]]
        records = self.store.records(named)
        spans = (extreme.reduceat(times[order], starts).tolist() for extreme in (np.minimum, np.maximum))
        return Stats.of(
            CameraStats(camera_id=records[row].camera_id, count=count, first=moment(first), last=moment(last))
            for row, count, first, last in zip(named.tolist(), counts.tolist(), *spans, strict=True)
            if row in records
        )

    def relabel(self, crop_id: str, changes: Labelling) -> Record:
        with self._writing:
            slot, crop = self._find(crop_id)
            record = crop.record.model_copy(update=changes.model_dump(exclude_unset=True))
            entries, parts = self.store.vectors(slots := np.array([slot]))
            label_entries(entries := entries.copy(), [record])
            discard_reembedding(self.folder)
            self.store.put(slots, Packed([replace(crop, record=record)], entries, parts))
            self.shortlister.put(slots, entries)
            return record

    def erase_one(self, crop_id: str, erased: Erased = None) -> None:
        if not self._erase(lambda: np.array([s for s, _ in self.store.find([crop_id]).values()], np.int64), erased):
            raise not_found(crop_id)

    def erase(self, wanted: Filter, erased: Erased = None) -> int:
        return self._erase(lambda: np.flatnonzero(inside(self._catalog, wanted)), erased)

    def expire(self, before: float, erased: Erased = None) -> int:
        return self._erase(lambda: np.flatnonzero(older_than(self._catalog, before)), erased)

    def keep_up(self) -> None:
        with self._writing:
            # A backup may have kept erased crops from being cleared out of the write-ahead log at the time.
            self._log_holds_erased = self._log_holds_erased and not self.store.database.empty_log(wait=False)
        super().keep_up()
        if self.shortlister.needs_rebuild():
            started = time.monotonic()
            self.shortlister.rebuild()
            log.info("index rebuilt", extra={"crops": len(self), "seconds": round(time.monotonic() - started, 1)})

    def _find(self, crop_id: str) -> tuple[int, Stored]:
        if not (found := self.store.find([crop_id])):
            raise not_found(crop_id)
        return found[crop_id]

    def _shortlist(self, slots: Integers, rows: Integers) -> Shortlist:
        entries, parts = self.store.vectors(slots)
        # A crop erased since the slots were chosen has left its own empty, or to another.
        if not (kept := entries["row"] == rows).all():
            entries, parts, rows = entries[kept], parts[kept], rows[kept]
        return Shortlist(entries, parts, lambda at: list(map(self.store.records(rows[at]).get, rows[at].tolist())))

    def _commit(self, group: list[Addition]) -> None:
        now = time.time()
        ids = (upload.id for addition in group for upload in addition.uploads if upload.id)
        known = {crop_id: crop for crop_id, (_, crop) in self.store.find(ids).items()}
        crops, features, accepted = list[Stored](), [], []
        for addition in group:
            try:
                records, fresh = sort_out(addition.uploads, known, self._last_row + len(crops) + 1, now)
            except Refusal as refusal:
                addition.records.set_exception(refusal)
                continue
            known |= {crop.record.id: crop for crop in fresh.values()}
            crops += fresh.values()
            features.append(addition.features[list(fresh)])
            accepted.append((addition, records))
        if crops:
            self._insert(Packed.of(self.store.space, crops, now, Features.join(features)))
        for addition, records in accepted:
            addition.records.set_result(records)

    def _insert(self, packed: Packed) -> None:
        # Erasing frees room inside the file and none on the disk, so that room stands in for some of the reserve.
        short = RESERVED_BYTES + 2 * sum(len(crop.image) for crop in packed.crops) - shutil.disk_usage(self.folder).free
        if short > 0 and short > min(self.store.reusable_bytes(), RESERVED_BYTES // 2):
            raise Refusal(507, "storage", "the gallery's disk is full; nothing was stored. Erase crops or free space")
        slots = self._catalog.free_slots(len(packed.crops))
        self.store.put(slots, packed)
        self._last_row = packed.crops[-1].row
        self.shortlister.put(slots, packed.entries)

    def _erase(self, choose: Callable[[], Integers], erased: Erased) -> int:
        """Erase in batches, between which uploads go on."""
        with self._writing:
            chosen = choose()
            rows = self._catalog["row"][chosen]
        batches = (slice(start, start + ERASE_BATCH) for start in range(0, len(chosen), ERASE_BATCH))
        count = tally((self._erase_batch(chosen[batch], rows[batch]) for batch in batches), erased)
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
                self.store.erase(rows[present])
                self._log_holds_erased = True
                self.shortlister.put(slots[present], np.zeros(present.sum(), self.store.space.entry_type))
            return int(present.sum())
