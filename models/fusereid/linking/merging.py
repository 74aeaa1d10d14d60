"""Joining things into groups, where some must stay apart. Crops become sightings this way, and sightings identities."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusereid.model.features import Floats, Integers

NONE = np.zeros(0, np.int64)
Pairs = tuple[Integers, Integers]
Times = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Edges(NamedTuple):
    """Pairs that may be joined. Two groups get the highest `bonus` between them, and the sum of `against`."""

    first: Integers
    second: Integers
    bonus: Floats
    against: Floats

    @classmethod
    def of(cls, pairs: Pairs, bonus: Any = 0, against: Any = 0) -> Edges:
        zeros = np.zeros(len(pairs[0]), np.float32)
        return cls(*pairs, zeros + np.float32(bonus), zeros + np.float32(against))

    @classmethod
    def join(cls, *some: Edges) -> Edges:
        return cls(*map(np.concatenate, zip(*some, strict=True)))

    def where(self, kept: NDArray[Any]) -> Edges:
        return Edges(*(column[kept] for column in self))


class Groups:
    """Every node starts as a group of its own. A group is known by one of its nodes."""

    def __init__(self, vectors: Floats, weights: NDArray[Any], labels: Integers) -> None:
        """Nodes with different `labels` are never joined. Zero is no label."""
        self.of = np.arange(len(vectors))
        self.weights, self.labels = weights.astype(np.float32), labels.copy()
        self.sums = vectors * self.weights[:, None]

    def merge(self, edges: Edges, apart: Pairs, score: Callable[[Floats], Floats], sharpness: float = 0) -> bool:
        """Join groups that are each other's best, until none scores above zero. Return whether any were.

        `score` is of the mean cosine between two groups' nodes, or with a `sharpness` of 1, that of their means.
        """
        size, merged = len(self.of), False
        edges = edges._replace(first=self.of[edges.first], second=self.of[edges.second])
        lengths = self._lengths(slice(None), sharpness)
        while len((edges := _distinct(edges, size)).first):
            labels = self.labels[edges.first], self.labels[edges.second]
            barred = np.isin(_keys(edges[:2], size), _keys((self.of[apart[0]], self.of[apart[1]]), size))
            first, second, bonus, against = edges = edges.where(~barred & ~differ(*labels))
            scores = score(dots(self.sums, first, second) / (lengths[first] * lengths[second])) + bonus
            scores -= against / (1 + np.minimum(self.weights[first], self.weights[second]))
            if not len(chosen := _mutual_best(first, second, scores, size)):
                break
            kept, gone, merged = first[chosen], second[chosen], True
            self.sums[kept] += self.sums[gone]
            self.weights[kept] += self.weights[gone]
            self.labels[kept] |= self.labels[gone]
            lengths[kept] = self._lengths(kept, sharpness)
            to = np.arange(size)
            to[gone] = kept
            self.of = to[self.of]
            # A group that has no edge above zero can still be joined, but only by one that has.
            hopeful, positive = np.zeros(size, bool), scores > 0
            hopeful[to[first[positive]]] = hopeful[to[second[positive]]] = True
            edges = Edges(to[first], to[second], bonus, against)
            edges = edges.where(hopeful[edges.first] | hopeful[edges.second])
        return merged

    def force(self, pairs: Pairs, apart: Pairs) -> None:
        """Join these, whatever they look like, unless they must stay apart."""
        self.merge(Edges.of(pairs), apart, np.ones_like)

    def _lengths(self, groups: Integers | slice, sharpness: float) -> Floats:
        sums = self.sums[groups]
        lengths: Floats = np.vecdot(sums, sums).clip(1e-12) ** (sharpness / 2) * self.weights[groups] ** (1 - sharpness)
        return lengths


def differ(first: Integers, second: Integers) -> Mask:
    """Whether both have a label, and not the same one."""
    differing: Mask = (first != second) & (first != 0) & (second != 0)
    return differing


def dots(vectors: Floats, first: Integers, second: Integers) -> Floats:
    """A few hundred at a time, which stay in the processor's cache."""
    found = np.empty(len(first), np.float32)
    for start in range(0, len(first), 512):
        some = slice(start, start + 512)
        found[some] = np.vecdot(vectors.take(first[some], 0), vectors.take(second[some], 0))
    return found


def highest(values: Floats, count: int) -> Integers:
    """The places of each row's highest values, in no order. A long row is first narrowed to its best columns of 16."""
    rows, length = values.shape
    if length <= count:
        return np.tile(np.arange(length), (rows, 1))
    if (width := length // 16) <= 4 * count:
        return np.argpartition(values, -count, 1)[:, -count:]
    columns = highest(values[:, : 16 * width].reshape(rows, 16, width).max(1), count)
    places = (columns[:, None] + width * np.arange(16)[:, None]).reshape(rows, -1)
    places = np.hstack([places, np.tile(np.arange(16 * width, length), (rows, 1))])
    return np.take_along_axis(places, np.argpartition(np.take_along_axis(values, places, 1), -count, 1)[:, -count:], 1)


def joined(*some: Pairs) -> Pairs:
    return np.concatenate([NONE, *(each[0] for each in some)]), np.concatenate([NONE, *(each[1] for each in some)])


def in_sequence(keys: Integers, times: NDArray[Any], steps: tuple[int, ...] = (1,)) -> Pairs:
    """Pairs with the same key that lie this many steps apart in time, the earlier first. The key zero joins nothing."""
    order = np.flatnonzero(keys)
    order = order[np.lexsort((times[order], keys[order]))]
    first, second = joined(*((order[:-step], order[step:]) for step in steps))
    same = keys[first] == keys[second]
    return first[same], second[same]


def starting_within(cameras: Integers, starts: Times, ends: Times, most: int) -> Pairs:
    """Pairs in one camera of which the second starts between the first's start and end: up to `most` for each first."""
    order = np.lexsort((-ends, starts, cameras))
    camera = np.unique(cameras, return_inverse=True)[1][order]
    # Complex numbers sort by their real part first.
    past = np.searchsorted(camera + 1j * starts[order], camera + 1j * ends[order], "right")
    counts = (past - np.arange(1, len(order) + 1)).clip(0, most)
    first = np.repeat(np.arange(len(order)), counts)
    return order[first], order[first + 1 + np.arange(len(first)) - (counts.cumsum() - counts)[first]]


def places_in_runs(keys: Integers) -> Integers:
    """For sorted keys, how many equal ones come before each."""
    places: Integers = np.arange(len(keys)) - np.searchsorted(keys, keys)
    return places


def inherit(groups: Integers, before: Integers, weights: NDArray[Any], unused: int) -> tuple[Integers, int]:
    """An id for each node's group, and the next unused id. An id from `before` goes where most of its weight went."""
    had = np.flatnonzero(before)
    keys, place = np.unique(before[had] * len(groups) + groups[had], return_inverse=True)
    ids, taken = np.zeros(len(groups), np.int64), set[int]()
    for key in keys[np.argsort(-np.bincount(place, weights[had]), kind="stable")].tolist():
        old, group = divmod(key, len(groups))
        if old not in taken and not ids[group]:
            ids[group] = old
            taken.add(old)
    new = np.unique(groups[ids[groups] == 0])
    ids[new] = np.arange(unused, unused + len(new))
    return ids[groups], unused + len(new)


def _keys(pairs: Pairs, size: int) -> Integers:
    keys: Integers = np.minimum(*pairs) * size + np.maximum(*pairs)
    return keys


def _distinct(edges: Edges, size: int) -> Edges:
    """One for each two groups."""
    order = np.flatnonzero(edges.first != edges.second)
    keys = _keys(edges[:2], size)
    order = order[keys[order].argsort()]
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    bonus, against = np.maximum.reduceat(edges.bonus[order], starts), np.add.reduceat(edges.against[order], starts)
    return Edges(*np.divmod(keys[order[starts]], size), bonus, against)


def _mutual_best(first: Integers, second: Integers, scores: Floats, size: int) -> Integers:
    """Ties are broken at random, or a chain of equals would join one link at a time."""
    edges = np.random.default_rng(0).permutation(np.flatnonzero(scores > 0))
    edges = edges[scores[edges].argsort(kind="stable")]
    ranks, best = np.arange(len(edges)), np.full(size, -1)
    for ends in (first, second):
        np.maximum.at(best, ends[edges], ranks)
    mutual = (best[first[edges]] == ranks) & (best[second[edges]] == ranks)
    chosen: Integers = edges[mutual]
    return chosen
