"""How long people take from one camera to another, learnt from the site's own links.

Nothing is assumed of the times but that they recur. So cameras may overlap, and their clocks may be off by any amount.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fusereid.linking.merging import NONE, Pairs, Times
from fusereid.linking.roll import gaps
from fusereid.model.features import Floats, Integers

BIN_SECONDS = 5
KERNEL = np.array([0.06, 0.24, 0.4, 0.24, 0.06])
BUSY_SECONDS = 600
"""How busy a camera is, is judged over this long."""
CHANCE_LINKS, CHANCE_MARGIN = 2, 3
"""This many links at one travel time show nothing, and nor do this many standard deviations of what chance gives."""
MOST = 6.0
"""The highest log-odds that a travel time gives."""
FEWEST_LINKS = 5
"""For a route to be reported."""
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64).astype(np.int64)


class Spans(NamedTuple):
    """Where and when. A time that is not known is NaN."""

    cameras: Integers
    first: Times
    last: Times

    def at(self, places: Any) -> Spans:
        return Spans(self.cameras[places], self.first[places], self.last[places])

    def until(self, others: Spans) -> Times:
        return gaps(self.first, self.last, others.first, others.last)


class Route(NamedTuple):
    origin: int
    destination: int
    seconds: float
    links: int


@dataclass(frozen=True)
class Travel:
    keys: Integers
    """Sorted. Each stands for two cameras and a bin of time."""
    odds: Floats
    routes: list[Route]
    """The likeliest time between each two cameras that have one."""

    @classmethod
    def fit(cls, spans: Spans, links: Pairs) -> Self:
        """Count the links at each travel time, against those that chance would put there."""
        timed = np.isfinite(spans.first)
        both = timed[links[0]] & timed[links[1]]
        start, end = (spans.at(np.concatenate([ends[0][both], ends[1][both]])) for ends in (links, links[::-1]))
        if not both.any():
            return cls(NONE, np.zeros(0, np.float32), [])
        seconds, shifts = start.until(end), np.arange(len(KERNEL)) - len(KERNEL) // 2
        chance = _chance(spans.at(timed), start, end)
        keys, first, place = np.unique(_keys(start, end, seconds)[:, None] + shifts, True, True)
        counts = np.bincount(place.ravel(), np.tile(KERNEL, len(seconds)))
        chance = np.bincount(place.ravel(), np.outer(chance, KERNEL).ravel()) / counts
        beyond = counts - CHANCE_LINKS * KERNEL.max() - CHANCE_MARGIN * np.sqrt(chance * (KERNEL**2).sum())
        kept = np.flatnonzero(beyond > chance)
        link, shift = np.divmod(first[kept], len(KERNEL))
        at = np.rint(seconds[link] / BIN_SECONDS + shifts[shift]).astype(np.float64) * BIN_SECONDS
        odds = np.log(beyond[kept] / chance[kept]).clip(max=MOST).astype(np.float32)
        routes = _routes(start.cameras[link], end.cameras[link], at, counts[kept] / KERNEL.max(), odds)
        return cls(keys[kept], odds, routes)

    def __call__(self, start: Spans, end: Spans) -> Floats:
        """The log-odds that the times add to one person being both. They are never against: anyone may come back."""
        seconds = start.until(end)
        if not len(self.keys):
            return np.zeros(seconds.shape, np.float32)
        keys = _keys(start, end, np.nan_to_num(seconds))
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return np.where((self.keys[places] == keys) & np.isfinite(seconds), self.odds[places], np.float32(0))


def _keys(start: Spans, end: Spans, seconds: Times) -> Integers:
    bins = np.rint(seconds / BIN_SECONDS).astype(np.int64)
    keys: Integers = start.cameras * _MIXERS[0] + end.cameras * _MIXERS[1] + bins
    return keys


def _chance(spans: Spans, start: Spans, end: Spans) -> Times:
    """For each link, how many its bin would hold if the same number of links joined sightings at random."""
    cameras, camera, sizes = np.unique(spans.cameras, return_inverse=True, return_counts=True)
    moments, ends = np.sort(camera + 1j * spans.first), np.searchsorted(cameras, end.cameras)
    earliest, latest = moments.imag[sizes.cumsum() - sizes], moments.imag[sizes.cumsum() - 1]
    low, high = (np.clip(end.first + side * BUSY_SECONDS / 2, earliest[ends], latest[ends]) for side in (-1, 1))
    busy = np.searchsorted(moments, ends + 1j * high, "right") - np.searchsorted(moments, ends + 1j * low)
    pairs = sizes[np.searchsorted(cameras, start.cameras)] * busy * BIN_SECONDS / (high - low + BIN_SECONDS)
    chance: Times = pairs * len(ends) / len(moments) ** 2
    return chance


def _routes(origins: Integers, ends: Integers, seconds: Times, links: NDArray[Any], odds: Floats) -> list[Route]:
    best: dict[tuple[int, int], Route] = {}
    kept = np.flatnonzero((origins != ends) & (seconds >= 0) & (links >= FEWEST_LINKS) & (odds > 1))
    for place in kept[links[kept].argsort()].tolist():
        route = Route(int(origins[place]), int(ends[place]), float(seconds[place]), round(links[place]))
        best[route[:2]] = route
    return list(best.values())
