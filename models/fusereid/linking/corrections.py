"""What users have said of who is who. It is said of crops, since sightings and identities may change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple, Self

import numpy as np

from fusereid.linking.merging import NONE, Pairs, in_sequence, joined
from fusereid.model.features import Integers

Kind = Literal["merge", "split", "reject"]
Rows = frozenset[int]


class Correction(NamedTuple):
    """Both are rows.

    - merge: `these` are one person.
    - split: `these` are one person, and not the one in `those`.
    - reject: none of `these` is the person in `those`.
    """

    kind: Kind
    these: Integers
    those: Integers = NONE


@dataclass(frozen=True)
class Rules:
    """All corrections as one, with no contradiction: where two disagree, the later stands."""

    together: Sequence[Rows] = ()
    """No row is in two of them."""
    apart: Sequence[tuple[Rows, Rows]] = ()

    def then(self, corrections: Iterable[Correction]) -> Self:
        together, apart = list(self.together), list(self.apart)
        for kind, *sides in corrections:
            these, those = (frozenset(side.tolist()) for side in sides)
            if kind != "merge":
                together = [part for rows in together for part in _parted(rows, these, those)]
                apart.append((these, those))
            if kind != "reject":
                apart = [pair for rule in apart for pair in _reconciled(*rule, these)]
                together = _joined(together, these, apart)
        return type(self)(together, apart)

    def among(self, rows: Integers, nodes: Integers) -> tuple[Pairs, Pairs]:
        """The pairs of nodes to join, and those to keep apart. `rows` are sorted, and `nodes` has the node of each."""

        def holding(wanted: Integers, owners: Integers) -> Integers:
            places = np.searchsorted(rows, wanted).clip(max=len(rows) - 1)
            return np.unique(np.stack([owners, nodes[places]])[:, rows[places] == wanted], axis=1)

        (group, member), (side, node) = holding(*self.flat[0]), holding(*self.flat[1])
        first, second = in_sequence(group + 1, member)
        sides = dict(zip(np.unique(side).tolist(), np.split(node, np.flatnonzero(np.diff(side)) + 1), strict=False))
        facing = ((sides[left], sides[left + 1]) for left in sides if left % 2 == 0 and left + 1 in sides)
        apart = joined(*((np.repeat(left, len(right)), np.tile(right, len(left))) for left, right in facing))
        return (member[first], member[second]), apart

    def apart_from(self, rows: Integers) -> Integers:
        """The rows that are not the person in these."""
        named, side = self.flat[1]
        return named[np.isin(side, side[np.isin(named, rows)] ^ 1)]

    def sides_of(self, rows: Integers) -> Integers:
        """A number that is the same for rows which lie on the same sides of every rule that keeps crops apart."""
        (named, side), numbers = self.flat[1], np.zeros(len(rows), np.int64)
        for each in np.unique(side[np.isin(named, rows)]):
            numbers = np.unique(2 * numbers + np.isin(rows, named[side == each]), return_inverse=True)[1]
        return numbers

    @cached_property
    def flat(self) -> tuple[Pairs, Pairs]:
        """Rows, and the number of the set that each is in: of `together`, and of the sides of `apart` in turn."""
        return _flat(self.together), _flat(list(chain(*self.apart)))


def same_label(labels: Integers) -> Pairs:
    return in_sequence(labels, np.arange(len(labels)))


def _flat(sets: Sequence[Rows]) -> Pairs:
    return np.fromiter(chain(*sets), np.int64), np.repeat(np.arange(len(sets)), np.fromiter(map(len, sets), np.int64))


def _parted(rows: Rows, these: Rows, those: Rows) -> list[Rows]:
    return [rows] if rows.isdisjoint(these) or rows.isdisjoint(those) else [rows & these, rows - these]


def _reconciled(left: Rows, right: Rows, merged: Rows) -> list[tuple[Rows, Rows]]:
    """What is left of a rule that keeps two sides apart, once some of each may have been merged."""
    if left.isdisjoint(merged) or right.isdisjoint(merged):
        return [(left, right)]
    return [pair for pair in ((left - merged, right), (left & merged, right - merged)) if all(pair)]


def _joined(together: list[Rows], merged: Rows, apart: list[tuple[Rows, Rows]]) -> list[Rows]:
    """What was with any of the merged rows comes along, unless it must stay apart from another of them."""
    kept = []
    for rows in together:
        if rows.isdisjoint(merged):
            kept.append(rows)
        elif rest := rows - merged:
            whole = merged | rest
            if any(not (whole.isdisjoint(left) or whole.isdisjoint(right)) for left, right in apart):
                kept.append(rest)
            else:
                merged = whole
    return [*kept, merged]
