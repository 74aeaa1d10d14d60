"""The gallery's operations on Redis. This object keeps nothing that another server would need."""

import random
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Literal

import numpy as np

from fusereid.model.bundle import Manifest
from fusereid.model.features import Features, Floats
from fusereid.schemas import CameraStats, Filter, GroupBy, Labelling, Page, Record, Stats
from fusereid.times import moment
from fusereid_server.gallery.crops import Packed, Stored, Upload, id_hash, not_found, sort_out
from fusereid_server.gallery.entries import Space, label_entries
from fusereid_server.gallery.gallery import Census, Erased, Gallery, Shortlist, tally
from fusereid_server.gallery.redis import batches, layout, scripts
from fusereid_server.gallery.redis.layout import Handles, to_handles
from fusereid_server.gallery.redis.nodes import Command, unavailable
from fusereid_server.gallery.redis.scrubbing import scrub
from fusereid_server.gallery.redis.shortlist import fetch, shortlist
from fusereid_server.gallery.redis.store import (
    Store,
    features_field,
    naming,
    pack_features,
    require_open,
    unpack_features,
)
from fusereid_server.gallery.selection import first_after, older_than

ERASE_PER_BUCKET = 128


class RedisGallery(Gallery):
    def __init__(self, url: str, manifest: Manifest, camera_correction: bool = True) -> None:
        super().__init__(manifest, camera_correction)
        with ExitStack() as stack:
            self.store = stack.enter_context(closing(Store(url)))
            if not self.store.state:
                self.store.create(Space.of(manifest), manifest.fingerprint)
            require_open(self.store)
            self.store.space.require_same(Space.of(manifest), self.store.nodes.name)
            self.census()
            stack.pop_all()

    def close(self) -> None:
        self.store.close()

    def census(self) -> Census:
        asked: dict[layout.Bucket, list[Command]] = {
            bucket: [("VCARD", bucket.vectors), ("HMGET", bucket.state, "added", "erased")]
            for bucket in self.store.buckets
        }
        replies = self.store.run(asked).values()
        self._size: int = sum(count for count, _ in replies)
        return Census(self._size, sum(int(number or 0) for _, changes in replies for number in changes))

    def index_in_use(self) -> tuple[Literal["redis"], Literal["cpu"]]:
        return "redis", "cpu"

    def sample(self, count: int) -> Shortlist:
        each = count if self._size <= count else -(-count // len(self.store.buckets))
        replies = self.store.ask_all(lambda b: ("EVAL", scripts.SAMPLE, 2, b.index, b.vectors, each))
        handles = to_handles([member for reply in replies for member in reply])
        return fetch(self.store, handles[handles["row"].argsort()])

    def shortlist(self, probe: Floats, count: int, wanted: Filter, by: GroupBy | None) -> Shortlist:
        return shortlist(self.store, self._size, probe, count, wanted, by)

    def add(self, uploads: Sequence[Upload], features: Features) -> list[Record]:
        ids = [id_hash(upload.id) for upload in uploads if upload.id]
        deadline = time.monotonic() + batches.ABANDONED_SECONDS + 5
        while time.monotonic() < deadline:
            known = {crop.record.id: crop for crop in self.store.crops(ids)[0]}
            first_row, now = batches.reserve_rows(self.store, len(uploads)), time.time()
            records, fresh = sort_out(uploads, known, first_row, now)
            packed = Packed.of(self.store.space, list(fresh.values()), now, features[list(fresh)])
            if not fresh or batches.add_batch(self.store, packed):
                return records
            # Another request is storing one of these ids, or died while it was.
            time.sleep(random.uniform(0.01, 0.3))
            batches.settle(self.store)
        raise unavailable("another request is storing the same ids")

    def get(self, crop_id: str) -> Stored:
        for crop in self.store.crops([id_hash(crop_id)])[0]:
            return crop
        raise not_found(crop_id)

    def page(self, wanted: Filter, after: int, limit: int) -> Page:
        if wanted.conditions():
            handles = np.concatenate(list(self.store.matching(wanted)))
            total = len(handles)
        else:
            handles, total = next(self.store.scan([layout.rows_after(after)], limit + 1)), len(self)
        shown, following = first_after(handles["row"], after, limit)
        found = self.store.fields(handles["id"][shown].tolist(), "record")
        return Page(items=[Record.model_validate_json(record) for *_, record in found], total=total, next=following)

    def stats(self) -> Stats:
        replies = self.store.ask_all(lambda b: ("EVAL", scripts.CAMERAS, 1, b.index, layout.BY_CAMERA, layout.BY_TRACK))
        found = [camera for reply in replies for camera in reply]
        firsts, lasts = (to_handles([camera[end] for camera in found]) for end in (0, 1))
        counts = np.array([camera[2] for camera in found])
        keys, one_of_each = np.unique(firsts["camera"], return_index=True)
        cameras = []
        for position, _, record in self.store.fields(firsts["id"][one_of_each].tolist(), "record"):
            own = firsts["camera"] == keys[position]
            first, last = moment(firsts["captured_at"][own].min()), moment(lasts["captured_at"][own].max())
            name = Record.model_validate_json(record).camera_id
            cameras.append(CameraStats(camera_id=name, count=counts[own].sum(), first=first, last=last))
        return Stats.of(cameras)

    def relabel(self, crop_id: str, changes: Labelling) -> Record:
        id, space = id_hash(crop_id), self.store.space
        while found := self.store.fields([id], features_field(space), "record"):
            _, handle, features, old = found[0]
            record = Record.model_validate_json(old).model_copy(update=changes.model_dump(exclude_unset=True))
            entries, parts = unpack_features(space, [(handle, features)])
            label_entries(entries := entries.copy(), [record])
            new = (*naming(entries[0], id), record.model_dump_json(), pack_features(entries[0], parts[0])[1])
            if self.store.run_on(scripts.RELABEL, [id], [handle], [new], "replica or disk")[0]:
                return record
        raise not_found(crop_id)

    def erase_one(self, crop_id: str, erased: Erased = None) -> None:
        batches.settle(self.store)
        handles = to_handles([handle for _, handle in self.store.fields([id_hash(crop_id)])])
        tally([self.store.remove(handles)], erased)
        if not len(handles):
            raise not_found(crop_id)

    def erase(self, wanted: Filter, erased: Erased = None) -> int:
        return self._erase(self.store.matching(wanted, ERASE_PER_BUCKET), erased)

    def expire(self, before: float, erased: Erased = None) -> int:
        def expired() -> Iterator[Handles]:
            yield from self.store.scan([layout.captured_until(before)], ERASE_PER_BUCKET)
            for handles in self.store.scan([layout.rows_after(0)], ERASE_PER_BUCKET):
                if not (handles["added_at"] < before).any():
                    return
                yield handles

        return self._erase((handles[older_than(handles, before)] for handles in expired()), erased)

    def keep_up(self) -> None:
        batches.settle(self.store)
        super().keep_up()
        scrub(self.store)

    def _erase(self, found: Iterable[Handles], erased: Erased) -> int:
        # A batch that was committed before this began must not appear after it.
        batches.settle(self.store)
        count = tally((self.store.remove(handles) for handles in found if len(handles)), erased)
        self.store.remove(to_handles([]))
        return count
