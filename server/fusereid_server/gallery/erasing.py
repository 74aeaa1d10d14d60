"""Erasing crops: by id, by filter or by age. Their marks stay, so `fusereid index` cannot bring them back."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from fusereid.schemas import Filter
from fusereid_server.faults import ErasurePending, NotFound
from fusereid_server.gallery.gallery import Gallery
from fusereid_server.gallery.marks import Marker
from fusereid_server.gallery.walking import read_crops
from fusereid_server.storage.crops import Headers, id_hash, in_batches
from fusereid_server.storage.selection import Between
from fusereid_server.storage.store import MARKS, all_headers

AT_ONCE = 512
"""Uploads go on between batches."""


def erase_one(gallery: Gallery, crop_id: str, caller: str) -> None:
    gallery.store.settle()
    if not erase_crops(gallery, [gallery.store.find([id_hash(crop_id)])], caller, id=crop_id):
        raise NotFound("crop", crop_id)


def erase(gallery: Gallery, wanted: Filter, caller: str) -> int:
    """With no condition this erases everything, and then the marks."""
    if wanted.identity_id:
        gallery.linking.refresh()
    store, selection = gallery.store, gallery.linking.selection(wanted)

    def found() -> Iterator[Headers]:
        yield from store.scan(selection)
        if not selection:
            store.forget(MARKS)
            marker = Marker(store, gallery.secret)
            for headers in in_batches(all_headers(store)):  # Those that have arrived meanwhile.
                marker.mark(read_crops(store, headers)[1])

    store.settle()  # A batch that was committed before this began must not appear after it.
    return erase_crops(gallery, found(), caller, **wanted.conditions())


def expire(gallery: Gallery) -> int:
    """By capture or by arrival, so that a camera with a wrong clock cannot keep its crops for ever."""
    gallery.store.settle()
    scans = (gallery.store.scan([Between(time, high=gallery.kept_since())]) for time in ("captured_at", "added_at"))
    found = filter(len, itertools.chain.from_iterable(scans))
    if (first := next(found, None)) is None:
        return 0
    return erase_crops(gallery, itertools.chain([first], found), "(retention)", days=gallery.retention_days)


def erase_crops(gallery: Gallery, found: Iterable[Headers], caller: str, **details: Any) -> int:
    """The audit log hears of it first, so that an erasure which is killed leaves a line too."""
    gallery.audit.record("erase begun", caller, synced=True, **details)
    count = 0
    try:
        for headers in (batch for some in found for batch in in_batches(some, AT_ONCE)):
            try:
                count += gallery.store.remove(headers)
            finally:
                gallery.linking.touched(headers["row"])
    finally:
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
