"""Every crop of a gallery in order of arrival, with the sighting and the identity that it is in."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fusereid.linking.merging import Mask, Times, in_sequence
from fusereid.model.features import Integers

HEADER = [
    ("row", "<i8"),
    ("added_at", "<f8"),
    ("captured_at", "<f8"),
    ("camera", "<i8"),
    ("track", "<i8"),
    ("person", "<i8"),
]
"""All that filters and linking know of a crop. This is part of the stored formats.

`row` numbers crops in order of arrival, from one. Names are numbers, and a label of zero is none.
"""
Headers = NDArray[np.void]
GAP, TRACK_GAP = 15.0, 60.0
"""The longest pause in a sighting, in seconds: without a track id, and with one."""
FULLEST_FRAME = 40


@dataclass(frozen=True)
class Roll:
    """Values are changed in place. Adding or removing crops makes a new roll, so a reader's places stay true."""

    headers: Headers
    rows: Integers
    sightings: Integers
    """Zero until the crop has been linked."""
    identities: Integers
    timed: Mask
    """Whether the crop's time says when it was seen."""

    @classmethod
    def of(cls, headers: Headers) -> Self:
        """`headers` are in order of row."""
        unlinked = np.zeros(len(headers), np.int64)
        return cls(headers.copy(), headers["row"].copy(), unlinked, unlinked.copy(), timed(headers))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, places: NDArray[Any]) -> Self:
        return type(self)(*(column[places] for column in vars(self).values()))

    def find(self, rows: Integers) -> tuple[Integers, Mask]:
        """The places of the rows that are here, and which rows those are."""
        places = np.searchsorted(self.rows, rows)
        here: Mask = places < len(self)
        here[here] = self.rows[places[here]] == rows[here]
        return places[here], here

    def links_of(self, rows: Integers) -> tuple[Integers, Integers]:
        """Each row's sighting and identity, or zeros."""
        places, here = self.find(rows)
        links = np.zeros((2, len(rows)), np.int64)
        links[:, here] = self.sightings[places], self.identities[places]
        return links[0], links[1]

    def with_more(self, headers: Headers) -> Self:
        """`headers` are new, and in order of row."""
        columns = zip(vars(self).values(), vars(self.of(headers)).values(), strict=True)
        roll = type(self)(*(_extended(*pair) for pair in columns))
        if len(self) and headers["row"][0] < self.rows[-1]:
            roll = roll[roll.rows.argsort(kind="stable")]
        roll.retime(headers)
        return roll

    def retime(self, headers: Headers) -> None:
        """Whether a time is true depends on the times around it."""
        around = self.around(headers, 2 * GAP)
        inner = _near(self.headers[around], headers, GAP)
        self.timed[around[inner]] = timed(self.headers[around])[inner]

    def around(self, headers: Headers, seconds: float) -> Integers:
        """The places of the crops that the same cameras took within that long of any of these."""
        times, wanted = self.headers["captured_at"], headers["captured_at"]
        places = np.flatnonzero((times >= wanted.min() - seconds) & (times <= wanted.max() + seconds))
        return places[_near(self.headers[places], headers, seconds)]


def tracks_of(headers: Headers) -> Integers:
    """A number for each track of each camera, or zero."""
    tracks: Integers = np.where(headers["track"] == 0, 0, headers["track"] * 31 + headers["camera"])
    return tracks


def timed(headers: Headers) -> Mask:
    """A time that was never given is that of arrival. One given to a whole folder holds more than a frame can."""
    moments, moment, counts = np.unique(_moments(headers, headers), return_inverse=True, return_counts=True)
    steps = np.diff(moments)
    apart = (steps.real != 0) | (steps.imag > GAP)
    alone = (np.append(apart, True) & np.append(True, apart))[: len(moments)]
    earlier, later = in_sequence(tracks_of(headers), headers["captured_at"])
    repeated = earlier[moment[earlier] == moment[later]]
    repeats = np.isin(np.arange(len(moments)), moment[repeated])
    tracked = np.bincount(moment, headers["track"] != 0, len(moments)) > 0
    whole_folder = (alone & repeats) | ((counts > FULLEST_FRAME) & (alone | ~tracked))
    delay: Times = headers["captured_at"] - headers["added_at"]
    given: Mask = np.abs(delay) > 1e-5
    given &= ~whole_folder[moment]
    return given


def _moments(headers: Headers, cameras_of: Headers) -> NDArray[np.complex128]:
    """Camera and time as one value that sorts. A camera that `cameras_of` lacks is −1."""
    cameras = np.unique(cameras_of["camera"])
    places = np.searchsorted(cameras, headers["camera"]).clip(max=len(cameras) - 1)
    moments: NDArray[np.complex128] = np.where(cameras[places] == headers["camera"], places, -1) + 0j
    moments.imag = headers["captured_at"]
    return moments


def _near(these: Headers, those: Headers, seconds: float) -> Mask:
    marks, moments = np.sort(_moments(those, those)), _moments(these, those)
    near: Mask = np.searchsorted(marks, moments + seconds * 1j, "right") > np.searchsorted(
        marks, moments - seconds * 1j
    )
    return near


def _extended(column: NDArray[Any], more: NDArray[Any]) -> NDArray[Any]:
    """A column is the start of a longer array, so that adding to it seldom copies it."""
    size, room = len(column) + len(more), column.base
    if not isinstance(room, np.ndarray) or len(room) < size:
        room = np.zeros(size + size // 8 + 1024, more.dtype)
        room[: len(column)] = column
    room[len(column) : size] = more
    return room[:size]


def gaps(first: Times, last: Times, other_first: Times, other_last: Times) -> Times:
    """How long after one span of time another lies: negative if before it, and zero if they overlap."""
    between: Times = np.maximum(other_first - last, 0) + np.minimum(other_last - first, 0)
    return between
