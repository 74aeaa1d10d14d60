"""Reading, listing and labelling stored crops."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusereid.linking.visitors import visitors
from fusereid.schemas import CameraStats, Filter, Labelling, Learnt, Linked, Page, Route, Stats
from fusereid.times import moment
from fusereid_server.faults import NotFound
from fusereid_server.gallery.gallery import Gallery
from fusereid_server.storage.crops import Headers, Stored, id_hash
from fusereid_server.storage.store import Store


def record_of(gallery: Gallery, crop_id: str) -> Linked:
    gallery.linking.refresh()
    for record in gallery.linking.linked(gallery.store.records(gallery.store.find([id_hash(crop_id)]))).values():
        return record
    raise NotFound("crop", crop_id)


def crop_of(store: Store, crop_id: str) -> tuple[Headers, Stored]:
    for crop in store.crops(headers := store.find([id_hash(crop_id)])).values():
        return headers, crop
    raise NotFound("crop", crop_id)


def page(gallery: Gallery, wanted: Filter, after: int, limit: int) -> Page:
    """Records in order of arrival. `after` is a row, so adding and erasing do not shift later pages."""
    store, linking = gallery.store, gallery.linking
    linking.refresh()
    headers, total = store.page(linking.selection(wanted), after, limit + 1)
    rows, records = headers["row"][:limit].tolist(), linking.linked(store.records(headers[:limit]))
    items = [records[row] for row in rows if row in records]
    return Page(items=items, total=total, next=str(rows[-1]) if len(headers) > limit else None)


def stats(gallery: Gallery) -> Stats:
    headers, *columns = gallery.store.cameras()
    records = gallery.store.records(headers)
    cameras = {
        key: CameraStats(camera_id=records[row].camera_id, count=count, first=moment(first), last=moment(last))
        for (row, key), count, first, last in zip(
            *(each.tolist() for each in (headers[["row", "camera"]], *columns)), strict=True
        )
        if row in records
    }
    return Stats(
        count=sum(camera.count for camera in cameras.values()),
        cameras=sorted(cameras.values(), key=lambda camera: camera.camera_id),
        learnt=gallery.following(lambda: _learnt(gallery, {key: each.camera_id for key, each in cameras.items()})),
    )


def label(gallery: Gallery, crop_id: str, changes: Labelling) -> Linked:
    while True:
        headers, crop = crop_of(gallery.store, crop_id)
        record = crop.record.model_copy(update=changes.model_dump(exclude_unset=True))
        if relabel_crops(gallery, headers, [replace(crop, record=record)]):
            gallery.linking.refresh()
            return gallery.linking.linked({crop.row: record})[crop.row]


def relabel_crops(gallery: Gallery, headers: Headers, crops: Sequence[Stored]) -> bool:
    """`headers` are as they were read, of these crops and perhaps others. False if one has changed since."""
    places = {row: place for place, row in enumerate(headers["row"].tolist())}
    if not crops or not all(crop.row in places for crop in crops):
        return not crops
    headers = headers[[places[crop.row] for crop in crops]]
    try:
        return bool(np.all(gallery.store.relabel(headers, crops)))
    finally:
        gallery.linking.touched(headers["row"])


def _learnt(gallery: Gallery, names: dict[int, str]) -> Learnt:
    searcher, linking = gallery.searcher(), gallery.linking
    linking.refresh()
    looks, roll = searcher.site().looks, linking.roll
    learnt = Learnt(corrected_cameras=looks.cameras if looks else 0, linking=linking.enabled)
    learnt.identities = len(visitors(roll, linking.links.rules))
    learnt.sightings = int(np.count_nonzero(np.unique(roll.sightings)))
    if (recent := linking.recent(searcher.space)) is not None:
        learnt.metric_links, learnt.reliance = recent.metric.links, round(recent.reliance, 2)
        learnt.travel_times = len(recent.travel.keys) > 0
        learnt.routes = [
            Route(origin=names[origin], destination=names[destination], seconds=seconds, links=links)
            for origin, destination, seconds, links in sorted(recent.travel.routes, key=lambda route: -route.links)
            if origin in names and destination in names
        ]
    return learnt
