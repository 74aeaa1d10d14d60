"""What users have said of who is who. It is said of crops, since sightings and identities may change."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from fusereid.linking.merging import NONE, Pairs, in_sequence, joined
from fusereid.model.features import Integers

Kind = Literal["merge", "split", "reject"]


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
    """All corrections as one. Where two disagree, the later stands."""

    together: list[Integers]
    apart: list[Pairs]

    @classmethod
    def of(cls, corrections: Iterable[Correction]) -> Self:
        together, apart = list[Integers](), list[Pairs]()
        for kind, these, those in corrections:
            if kind != "merge":
                together = [part for rows in together for part in _parted(rows, these, those)]
                apart.append((these, those))
            if kind != "reject":
                apart = [pair for sides in apart for pair in _reconciled(sides, these)]
                together.append(these)
        return cls(together, apart)

    def among(self, rows: Integers, nodes: Integers) -> tuple[Pairs, Pairs]:
        """The pairs of nodes to join, and those to keep apart. `rows` are sorted, and `nodes` has the node of each."""

        def holding(wanted: Integers) -> Integers:
            places = np.searchsorted(rows, wanted).clip(max=len(rows) - 1)
            return np.unique(nodes[places[rows[places] == wanted]])

        chains = (holding(each) for each in self.together)
        sides = ((left, holding(those)) for these, those in self.apart if len(left := holding(these)))
        return (
            joined(*((chain[:-1], chain[1:]) for chain in chains)),
            joined(*((np.repeat(left, len(right)), np.tile(right, len(left))) for left, right in sides)),
        )

    def apart_from(self, rows: Integers) -> Integers:
        """The rows that are not the person in these."""
        sides = (pair[::step] for pair in self.apart for step in (1, -1)) if len(rows) else ()
        return np.concatenate([NONE, *(those for these, those in sides if np.isin(these, rows).any())])

    def sides_of(self, rows: Integers) -> Integers:
        """A number that is the same for rows which lie on the same sides of every rule that keeps crops apart."""
        sides = np.zeros(len(rows), np.int64)
        for side in (side for pair in self.apart for side in pair):
            sides = sides * 3 + np.isin(rows, side)
            sides = np.unique(sides, return_inverse=True)[1]
        return sides


def same_label(labels: Integers) -> Pairs:
    return in_sequence(labels, np.arange(len(labels)))


def _parted(rows: Integers, these: Integers, those: Integers) -> list[Integers]:
    moved = np.isin(rows, these)
    return [rows[moved], rows[~moved]] if moved.any() and np.isin(rows, those).any() else [rows]


def _reconciled(sides: Pairs, merged: Integers) -> list[Pairs]:
    """What is left of a rule that keeps two sides apart, once some of each may have been merged."""
    left, right = (np.isin(side, merged) for side in sides)
    if not (left.any() and right.any()):
        return [sides]
    return [pair for pair in ((sides[0][~left], sides[1]), (sides[0][left], sides[1][~right])) if all(map(len, pair))]
