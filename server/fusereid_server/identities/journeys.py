"""Who was seen, and where each went."""

import numpy as np

from fusereid.linking.roll import Roll
from fusereid.linking.visitors import visitors
from fusereid.model.features import Integers
from fusereid.schemas import Filter, Identities, Identity, Journey, Sighting
from fusereid.times import moment
from fusereid_server.faults import NotFound
from fusereid_server.identities.linking import Linking
from fusereid_server.storage.selection import inside
from fusereid_server.storage.state import Space


def identities(linking: Linking, wanted: Filter, after: int, limit: int | None, strays: bool = False) -> Identities:
    """Those with any crop inside the filter, in order of id. Each is described whole."""
    roll = _current(linking)
    ids = np.unique(roll.identities[inside(roll.headers, linking.selection(wanted)) & (roll.identities != 0)])
    if not strays and wanted.identity_id is None:
        ids = np.intersect1d(ids, visitors(roll, linking.links.rules), assume_unique=True)
    later = ids[ids > after]
    items = _described(linking, roll[np.isin(roll.identities, later[:limit])])
    return Identities(
        items=items, total=len(ids), next=str(later[:limit][-1]) if len(later[:limit]) < len(later) else None
    )


def journey(linking: Linking, space: Space, identity_id: str) -> Journey:
    crops = crops_of(linking, identity_id)
    order, starts, counts = _runs(crops, crops.sightings)
    shown, ids = crops.headers[order[starts + counts // 2]], crops.sightings[order[starts]]
    if (recent := linking.recent(space)) is not None:
        places, here = crops.find(recent.facts["exemplars"][recent.slots_of(ids), 0])
        shown[here] = crops.headers[places]
    records, times = linking.store.records(shown), crops.headers["captured_at"][order]
    columns = (shown["row"], ids, times[starts], times[starts + counts - 1], counts)
    sightings = [
        Sighting(
            id=str(id), camera_id=found.camera_id, first=moment(first), last=moment(last), crops=count, crop_id=found.id
        )
        for row, id, first, last, count in zip(*(column.tolist() for column in columns), strict=True)
        if (found := records.get(row))
    ]
    for identity in _described(linking, crops):
        return Journey(**vars(identity), sightings=sorted(sightings, key=lambda each: (each.first, int(each.id))))
    raise NotFound("identity", identity_id)


def crops_of(linking: Linking, identity_id: str) -> Roll:
    roll = _current(linking)
    if not len(crops := roll[roll.identities == int(identity_id)]):
        raise NotFound(
            "identity", identity_id, "It may have been joined to another: its crops name the one they are in"
        )
    return crops


def identity_of(linking: Linking, rows: Integers) -> str:
    """The one that most of these crops are in."""
    ids, counts = np.unique(linking.roll.links_of(rows)[1], return_counts=True)
    return str(ids[counts.argmax()])


def _current(linking: Linking) -> Roll:
    linking.require()
    linking.refresh()
    linking.settle()
    return linking.roll


def _runs(crops: Roll, keys: Integers) -> tuple[Integers, Integers, Integers]:
    """An order by key and time, and where in it each key's crops start and how many they are."""
    order = np.lexsort((crops.headers["captured_at"], keys))
    _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    return order, starts, counts


def _described(linking: Linking, crops: Roll) -> list[Identity]:
    order, starts, counts = _runs(crops, crops.identities)
    headers, owners = crops.headers[order], crops.identities[order]
    _, by_camera, camera = np.unique(headers["camera"], return_index=True, return_inverse=True)
    labelled = np.flatnonzero(headers["person"])
    labelled = labelled[np.unique(owners[labelled], return_index=True)[1]]
    records = linking.store.records(headers[np.union1d(by_camera, labelled)])
    names = [found.camera_id if (found := records.get(row)) else None for row in headers["row"][by_camera].tolist()]
    labels = {
        owner: records[row].person_id
        for owner, row in zip(owners[labelled].tolist(), headers["row"][labelled].tolist(), strict=True)
        if row in records
    }
    times = headers["captured_at"]
    return [
        Identity(
            id=str(owner),
            person_id=labels.get(owner),
            first=moment(times[start]),
            last=moment(times[start + count - 1]),
            cameras=sorted(name for each in set(camera[start : start + count].tolist()) if (name := names[each])),
            crops=count,
        )
        for owner, start, count in zip(owners[starts].tolist(), starts.tolist(), counts.tolist(), strict=True)
    ]
