"""Reading, listing and labelling stored crops."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusereid.schemas import CameraStats, Filter, Labelling, Page, Record, Stats
from fusereid.times import moment
from fusereid_server.faults import NotFound
from fusereid_server.storage.crops import Headers, Stored, id_hash
from fusereid_server.storage.selection import selection_of
from fusereid_server.storage.store import Store


def record_of(store: Store, crop_id: str) -> Record:
    for record in store.records(store.find([id_hash(crop_id)])).values():
        return record
    raise NotFound(crop_id)


def crop_of(store: Store, crop_id: str) -> tuple[Headers, Stored]:
    for crop in store.crops(headers := store.find([id_hash(crop_id)])).values():
        return headers, crop
    raise NotFound(crop_id)


def page(store: Store, wanted: Filter, after: int, limit: int) -> Page:
    """Records in order of arrival. `after` is a row, so adding and erasing do not shift later pages."""
    headers, total = store.page(selection_of(wanted), after, limit + 1)
    rows, records = headers["row"][:limit].tolist(), store.records(headers[:limit])
    items = [records[row] for row in rows if row in records]
    return Page(items=items, total=total, next=str(rows[-1]) if len(headers) > limit else None)


def stats(store: Store) -> Stats:
    headers, *columns = store.cameras()
    records = store.records(headers)
    return Stats.of(
        CameraStats(camera_id=records[row].camera_id, count=count, first=moment(first), last=moment(last))
        for row, count, first, last in zip(*(each.tolist() for each in (headers["row"], *columns)), strict=True)
        if row in records
    )


def label(store: Store, crop_id: str, changes: Labelling) -> Record:
    while True:
        headers, crop = crop_of(store, crop_id)
        record = crop.record.model_copy(update=changes.model_dump(exclude_unset=True))
        if relabel_crops(store, headers, [replace(crop, record=record)]):
            return record


def relabel_crops(store: Store, headers: Headers, crops: Sequence[Stored]) -> bool:
    """`headers` are as they were read, of these crops and perhaps others. False if one has changed since."""
    places = {row: place for place, row in enumerate(headers["row"].tolist())}
    if not all(crop.row in places for crop in crops):
        return False
    return not crops or bool(np.all(store.relabel(headers[[places[crop.row] for crop in crops]], crops)))
