"""Erasing crops: by id, by filter or by age. Their marks stay, so `fusereid index` cannot bring them back."""

import hashlib
from collections.abc import Iterable, Iterator

from fusereid.schemas import Filter
from fusereid_server.faults import ErasurePending, NotFound
from fusereid_server.gallery.gallery import Gallery
from fusereid_server.gallery.marks import Mark, is_picture_id
from fusereid_server.storage.crops import Headers, id_hash, in_batches
from fusereid_server.storage.selection import Between, selection_of
from fusereid_server.storage.store import MARKS

AT_ONCE = 512
"""Uploads go on between batches."""


def erase_one(gallery: Gallery, crop_id: str, caller: str) -> None:
    gallery.store.settle()
    if not _erase(gallery, [gallery.store.find([id_hash(crop_id)])], caller, id=crop_id):
        raise NotFound(crop_id)


def erase(gallery: Gallery, wanted: Filter, caller: str) -> int:
    """With no condition this erases everything, and the marks too."""
    gallery.store.settle()  # A batch that was committed before this began must not appear after it.
    if not (selection := selection_of(wanted)):
        gallery.store.forget(MARKS)
    return _erase(gallery, gallery.store.scan(selection), caller, **wanted.conditions())


def expire(gallery: Gallery) -> int:
    """By capture or by arrival, so that a camera with a wrong clock cannot keep its crops for ever."""
    store, before = gallery.store, gallery.kept_since()

    def expired() -> Iterator[Headers]:
        for column in ("captured_at", "added_at"):
            for headers in (
                batch for found in store.scan([Between(column, high=before)]) for batch in in_batches(found)
            ):
                # A camera's stream is never sent again, and its marks would pile up for ever.
                streamed = [crop for crop in store.crops(headers).values() if not is_picture_id(crop.record.id)]
                yield headers
                store.forget(MARKS, [Mark.of(gallery.secret, crop.image).key for crop in streamed])

    store.settle()
    return _erase(gallery, expired(), "(retention)", days=gallery.retention_days)


def _erase(gallery: Gallery, found: Iterable[Headers], caller: str, **details: object) -> int:
    """The audit log hears of it first, so that an erasure which is killed leaves a line too."""
    count, begun = 0, False
    try:
        for headers in (batch for some in found for batch in in_batches(some, AT_ONCE)):
            if not begun:
                gallery.audit.record("erase begun", caller, **details)
                begun = True
            count += gallery.store.remove(headers)
    finally:
        if begun:
            gallery.erased.inc(count)
            gallery.audit.record("erase", caller, erased=count, **details)
    # The caller is told to repeat the request, and must then learn how many crops it had erased.
    request = hashlib.sha256(ascii(details).encode()).digest()
    count += gallery.unconfirmed.pop(request, 0)
    if not gallery.store.purge():
        gallery.unconfirmed[request] = count
        raise ErasurePending(
            "the crops are gone from all results, but a running backup keeps their bytes in the gallery's files "
            "until it ends; repeat the request to confirm"
        )
    return count
