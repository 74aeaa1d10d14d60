"""The Market-1501 protocol (Zheng et al., 2015), with mINP (Ye et al., 2021)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fusereid.datasets.crop import Crop
from fusereid.errors import FusereidError
from fusereid.model.features import Integers

RANKS = (1, 5, 10, 20)
TOP = 10
NOBODY = -1


@dataclass(frozen=True)
class Labels:
    """People and cameras as numbers from zero. A crop of `NOBODY` matches no other."""

    people: Integers
    cameras: Integers

    @classmethod
    def of(cls, crops: Sequence[Crop]) -> Self:
        people = {name: code for code, name in enumerate(sorted({c.person for c in crops if c.person}))}
        cameras = np.unique([crop.camera for crop in crops], return_inverse=True)[1]
        return cls(np.array([people[crop.person] if crop.person else NOBODY for crop in crops]), cameras)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.people[rows], self.cameras[rows])

    def hiding(self, hidden: NDArray[np.bool_]) -> Self:
        """The same, with the marked crops' people forgotten."""
        return type(self)(np.where(hidden, NOBODY, self.people), self.cameras)

    def matchable(self, gallery: Self) -> Integers:
        """The rows whose person the gallery shows in another camera."""
        seen: dict[int, set[int]] = {}
        for person, camera in zip(gallery.people.tolist(), gallery.cameras.tolist(), strict=True):
            seen.setdefault(person, set()).add(camera)
        seen.pop(NOBODY, None)
        pairs = zip(self.people.tolist(), self.cameras.tolist(), strict=True)
        return np.flatnonzero([bool(seen.get(person, set()) - {camera}) for person, camera in pairs])

    def require_matchable(self, gallery: Self) -> Integers:
        rows = self.matchable(gallery)
        if not len(rows):
            raise FusereidError(
                "no query has a match in another camera, so there is nothing to score: "
                "the protocol ignores matches within one camera"
            )
        return rows


class Placing(NamedTuple):
    """How one query did. Crops of its own person in its own camera are passed over."""

    places: Integers
    """Of its matches, counting from one."""
    matches: int
    """In the gallery, whether ranked or not."""
    top: Integers

    @classmethod
    def of(cls, order: Integers, query: Labels, gallery: Labels) -> Self:
        same = gallery.people == query.people
        ignored = same & (gallery.cameras == query.cameras)
        order = order[~ignored[order]]
        return cls(np.flatnonzero(same[order]) + 1, int(np.count_nonzero(same & ~ignored)), order[:TOP].copy())


def summarise(placings: Iterable[Placing], ranks: Sequence[int] = RANKS) -> dict[str, float]:
    results = []
    for places, matches, _ in placings:
        precision = np.arange(1, len(places) + 1) / places
        found = [len(places) > 0 and places[0] <= k for k in ranks]
        results.append([*found, precision.sum() / matches, precision[-1] if len(places) == matches else 0])
    names = [*(f"rank-{k}" for k in ranks), "mAP", "mINP"]
    return dict(zip(names, (100 * np.mean(results, axis=0)).round(2).tolist(), strict=True))


def score(rankings: Iterable[Integers], queries: Labels, gallery: Labels) -> dict[str, float]:
    """Percentages over the queries that have a match in another camera.

    Each ranking lists gallery rows, best first. It may stop early; a match beyond its end counts as missed.
    """
    counted = set(queries.require_matchable(gallery).tolist())
    return summarise(Placing.of(order, queries[row], gallery) for row, order in enumerate(rankings) if row in counted)


def b_cubed(groups: Integers, people: Integers) -> tuple[float, float]:
    """Precision and recall in percent, as means over the crops of known people (Bagga and Baldwin, 1998).

    A crop of `NOBODY` spoils the group that it is in.
    """

    def sizes(*keys: Integers) -> Integers:
        _, group, counts = np.unique(np.stack(keys), axis=1, return_inverse=True, return_counts=True)
        found: Integers = counts[group.ravel()][people != NOBODY]
        return found

    shared = sizes(groups, people)
    return 100 * float((shared / sizes(groups)).mean()), 100 * float((shared / sizes(people)).mean())
