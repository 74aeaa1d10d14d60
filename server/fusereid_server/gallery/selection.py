"""Choosing among crops by their headers: the one place where filters and groups are applied."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fusereid.model.features import Floats, Integers
from fusereid.schemas import Filter, GroupBy
from fusereid_server.gallery.entries import UNLABELLED, key

Mask = NDArray[np.bool_]
CROPS_PER_GROUP = 4
"""When grouping, no track or person has more crops than this in a shortlist."""


class Columns(Protocol):
    """An array of headers or entries, or the embedded gallery's catalog."""

    def __getitem__(self, name: str, /) -> NDArray[Any]: ...


def inside(crops: Columns, wanted: Filter | None = None) -> Mask:
    mask: Mask = crops["row"] != 0
    if wanted is None:
        return mask
    for names, invert in ((wanted.cameras, False), (wanted.exclude_cameras, True)):
        if names:
            mask &= np.isin(crops["camera"], [key(name) for name in names], invert=invert, kind="sort")
    if wanted.since:
        mask &= crops["captured_at"] >= wanted.since.timestamp()
    if wanted.until:
        mask &= crops["captured_at"] <= wanted.until.timestamp()
    for name, label in (("track", wanted.track_id), ("person", wanted.person_id)):
        if label is not None:
            mask &= crops[name] == key(label)
    return mask


def older_than(crops: Columns, moment: float) -> Mask:
    """By capture or by arrival, so that a camera with a wrong clock cannot keep its crops for ever."""
    mask: Mask = inside(crops) & (np.minimum(crops["captured_at"], crops["added_at"]) < moment)
    return mask


def groups(crops: Columns, by: GroupBy, rows: Integers | slice = slice(None)) -> Integers:
    """A number for each crop's track or person. Tracks are a camera's own; an unlabelled crop stands alone."""
    labels = crops[by][rows]
    shared = labels * 31 + crops["camera"][rows] if by == "track" else labels
    return np.where(labels == UNLABELLED, crops["row"][rows], shared)


def nearest(cosines: Floats, count: int, group: Integers | None, per_group: int = CROPS_PER_GROUP) -> Integers:
    """The positions of the `count` highest cosines, in no order."""
    distances = -cosines
    if group is not None:
        order = np.lexsort((distances, group))
        place_in_group = np.arange(len(group)) - np.searchsorted(group[order], group[order])
        distances[order[place_in_group >= per_group]] = np.inf
    best = np.argpartition(distances, count)[:count] if len(distances) > count else np.arange(len(distances))
    return best[distances[best] < np.inf]


def first_after(rows: Integers, after: int, limit: int) -> tuple[Integers, str | None]:
    """The positions of a page's rows, in order, and what to pass as `after` for the next page."""
    later = np.flatnonzero(rows > after)
    shown = later[np.argpartition(rows[later], limit)[:limit]] if len(later) > limit else later
    return shown[rows[shown].argsort()], str(rows[shown].max()) if len(later) > limit else None
