"""Choosing among crops by their headers: the one place where filters and groups are applied."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fusereid.model.features import Floats, Integers
from fusereid.schemas import Filter
from fusereid_server.storage.crops import UNLABELLED, camera_key, label_key

Mask = NDArray[np.bool_]
GroupBy = Literal["track", "person"]
CROPS_PER_GROUP = 4
"""When grouping, no track or person has more crops than this in a shortlist."""


class Among(NamedTuple):
    column: str
    keys: Sequence[int]
    inverted: bool = False


class Between(NamedTuple):
    """Both ends are included."""

    column: str
    low: float = -math.inf
    high: float = math.inf


Selection = Sequence[Among | Between]
"""Conditions that must all hold."""


class Columns(Protocol):
    """An array of headers, or a catalog."""

    def __getitem__(self, name: str, /) -> NDArray[Any]: ...


def selection_of(wanted: Filter) -> Selection:
    """Only linking knows which crops an identity has."""
    assert wanted.identity_id is None
    conditions: list[Among | Between] = [
        Among(column, [label_key(label)])
        for column, label in (("person", wanted.person_id), ("track", wanted.track_id))
        if label is not None
    ]
    for names, inverted in ((wanted.cameras, False), (wanted.exclude_cameras, True)):
        if names:
            conditions.append(Among("camera", [camera_key(name) for name in names], inverted))
    if wanted.since or wanted.until:
        since = wanted.since.timestamp() if wanted.since else -math.inf
        conditions.append(Between("captured_at", since, wanted.until.timestamp() if wanted.until else math.inf))
    return conditions


def inside(crops: Columns, wanted: Selection = ()) -> Mask:
    mask: Mask = crops["row"] != 0
    for condition in wanted:
        values = crops[condition.column]
        if isinstance(condition, Among):
            mask &= np.isin(
                values, condition.keys, invert=condition.inverted, kind=None if condition.column == "row" else "sort"
            )
        else:
            mask &= (values >= condition.low) & (values <= condition.high)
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


def first_after(rows: Integers, after: int, count: int) -> Integers:
    """The positions of the `count` lowest rows above `after`, in order."""
    later = np.flatnonzero(rows > after)
    first = later[np.argpartition(rows[later], count)[:count]] if len(later) > count else later
    return first[rows[first].argsort()]
