"""Keeping a gallery's sightings and identities up to date, with work that grows with what has changed.

Tell a linker of changes, then call `work` until it is done. One that only follows another's links keeps the same
tables, for queries, and decides nothing.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from fusereid.linking.corrections import Rules
from fusereid.linking.identities import find_bridges, find_identities, links_within
from fusereid.linking.merging import NONE, Pairs, inherit
from fusereid.linking.metric import Metric
from fusereid.linking.recent import HORIZON, Recent
from fusereid.linking.roll import GAP, TRACK_GAP, Headers, Roll
from fusereid.linking.sightings import Looks, Runs, describe, divided, find_sightings
from fusereid.linking.travel import Spans, Travel
from fusereid.model.features import Features, Integers
from fusereid.search.flaws import spoilage
from fusereid.search.site import Site

CROPS_AT_ONCE, SIGHTINGS_AT_ONCE = 8192, 4096
BUSY_TURNOVER, IDLE_TURNOVER = 0.6, 0.05
"""The site is learnt again once this share of its sightings has changed: while crops arrive, and once they stop."""
LESSONS, SETTLED = 4, 0.02
"""Each lesson improves the links that the next learns from, until fewer than this share of the sightings move."""
SMALL = 200
"""With up to this many sightings, the site is learnt again after any change."""


@dataclass
class Links:
    """What outlives a model."""

    roll: Roll
    rules: Rules = field(default_factory=Rules)
    unused: int = 1
    """The next id, for a sighting or an identity. None is used twice."""
    moved: list[Integers] = field(default_factory=list)
    """The rows whose links have changed, for the owner to store and then clear."""


class Linker:
    def __init__(
        self,
        links: Links,
        read: Callable[[Headers], tuple[Integers, Features]],
        site: Callable[[], Site],
        stand_ins: Features | None,
        relink: bool,
    ) -> None:
        """`read` gives the rows and features of crops that still exist. Without `relink`, the links are trusted."""
        self.links, self._read, self._site, self._stand_ins = links, read, site, stand_ins
        self.recent: Recent | None = None
        """None until the site has been learnt."""
        backwards = links.roll.sightings[::-1]
        latest = backwards[np.sort(np.unique(backwards, return_index=True)[1])]
        self._unknown = latest[latest != 0][:HORIZON]
        # Sightings, by what is to be done for them.
        self._changed, self._stale, self._unsettled = set[int](), set[int](), set[int]()
        self._relinking, self._turnover, self._lessons, self._moves = relink, 0, 0, 0

    def add(self, headers: Headers) -> None:
        if len(headers):
            self.links.roll = self.links.roll.with_more(headers)

    def remove(self, rows: Integers) -> None:
        roll = self.links.roll
        if len(places := roll.find(rows)[0]):
            self._touch(places)
            self._unsettle_identities(roll.identities[places])
            kept = np.ones(len(roll), bool)
            kept[places] = False
            self.links.roll = roll[kept]
            self.links.moved.append(roll.rows[places])

    def relabel(self, headers: Headers) -> None:
        roll = self.links.roll
        places, here = roll.find(headers["row"])
        old, new = roll.headers[places], headers[here]
        roll.headers[places] = new
        self._touch(places[old != new])
        whereabouts = ["camera", "captured_at", "track"]
        moved = old[whereabouts] != new[whereabouts]
        if len(elsewhere := places[moved]):
            roll.retime(roll.headers[elsewhere])
            self._assign(elsewhere, 0, 0)

    def correct(self, rules: Rules, rows: Integers) -> None:
        """`rows` are those of the corrections that are new."""
        self.links.rules = rules
        self._touch(self.links.roll.find(rows)[0])

    def adopt(self, rows: Integers, sightings: Integers, identities: Integers) -> None:
        """Take over links that another linker made."""
        roll = self.links.roll
        places, here = roll.find(rows)
        moved = (roll.sightings[places] != sightings[here]) | (roll.identities[places] != identities[here])
        self._touch(places[moved])
        roll.sightings[places], roll.identities[places] = sightings[here], identities[here]
        self._touch(places[moved])

    def pending(self) -> int:
        """Crops that are yet to be linked, or to be looked at again."""
        roll, waiting = self.links.roll, self._changed | self._stale | self._unsettled
        if len(self._unknown):
            return len(roll)
        count = int(np.count_nonzero(np.isin(roll.sightings, [0, *waiting]) if waiting else roll.identities == 0))
        return max(count, min(len(roll), self._turnover + self._moves) if self._lesson_is_due(busy=False) else 0)

    def has_work(self) -> bool:
        return bool(self._changed or self._unsettled)

    def work(self, deciding: bool = True) -> bool:
        """Do a share of what is pending, the new first. Return whether more is left."""
        fresh = np.flatnonzero(self.links.roll.sightings == 0) if deciding else NONE
        if not (len(fresh) or self.links.roll.sightings.any()):
            self.recent, self._unknown = None, NONE
            for each in (self._changed, self._stale, self._unsettled):
                each.clear()
            return False
        recent = self.recent = self.recent or self._first_lesson(fresh[:CROPS_AT_ONCE])
        if deciding and self._changed:
            self._divide(_ids(self._changed))
        if len(fresh):
            self._find_sightings(recent, fresh[:CROPS_AT_ONCE])
        changed = self._refresh(recent)
        if self._lesson_is_due(busy=len(changed) > 0 and len(recent.slots) > SMALL):
            recent = self._learn(recent)
        if len(changed):
            self._unsettle(recent, recent.connect(recent.slots_of(changed), mutual=True))
            self._stale -= set(changed.tolist())
        if len(stale := _nonzero(recent.slots_of(_take(self._stale, SIGHTINGS_AT_ONCE)))):
            recent.connect(stale, mutual=False)
            self._unsettle(recent, stale if self._relinking else NONE)
        if deciding and self._unsettled:
            self._find_identities(recent, _ids(self._unsettled))
        self._unsettled.clear()
        recent.trim()
        recent.review()
        return bool(len(fresh) > CROPS_AT_ONCE or self._stale or self._lesson_is_due(busy=False))

    def _first_lesson(self, fresh: Integers) -> Recent:
        """From single crops. Sightings that were stored are then described, and the site is learnt from those."""
        roll = self.links.roll
        places = np.union1d(fresh, np.arange(len(roll))[-CROPS_AT_ONCE:])
        embeddings, flaws = self._looks(roll.headers[places[:: 1 + len(places) // 2048]])
        nobody, spans = np.zeros(len(flaws), np.int64), Spans(NONE, np.zeros(0), np.zeros(0))
        metric = Metric.fit(self._site(), self._stand_ins, embeddings, nobody, flaws, (NONE, NONE))
        recent = Recent(embeddings.shape[1], metric, Travel.fit(spans, (NONE, NONE)))
        if len(self._unknown):
            self._describe(recent, self._unknown)
            if relinking := self._relinking:
                self._divide(self._unknown)
            recent = self._learn(recent) if recent.slots else recent
            self._unknown, self._relinking = NONE, relinking
        return recent

    def _lesson_is_due(self, busy: bool) -> bool:
        if not (size := len(self.recent.slots) if self.recent else 0):
            return False
        if self._turnover > (BUSY_TURNOVER / (1 + BUSY_TURNOVER) if busy else IDLE_TURNOVER * (size > SMALL)) * size:
            return True
        return not (busy or self._stale) and self._lessons < LESSONS and self._moves > SETTLED * size

    def _learn(self, recent: Recent) -> Recent:
        slots = recent.used()
        facts, (first, second) = recent.facts[slots], links_within(recent.facts[slots])
        across = facts["camera"][first] != facts["camera"][second]
        looks = recent.looks[slots], facts["identity"], facts["spoilage"], (first[across], second[across])
        metric = Metric.fit(self._site(), self._stand_ins, *looks)
        self.recent = recent.under(metric, Travel.fit(recent.spans(slots), (first, second)))
        self._stale, self._relinking = set(recent.slots), True
        self._lessons, self._turnover, self._moves = 1 + (0 if self._turnover else self._lessons), 0, 0
        return self.recent

    def _divide(self, sightings: Integers) -> None:
        places = self._crops_in(sightings)
        crops = self.links.roll[places]
        if len(places):
            ids, self.links.unused = inherit(
                divided(crops, self.links.rules), crops.sightings, np.ones(len(crops)), self.links.unused
            )
            self._assign(places[ids != crops.sightings], ids[ids != crops.sightings])

    def _find_sightings(self, recent: Recent, fresh: Integers) -> None:
        roll = self.links.roll
        around = roll.around(roll.headers[fresh], TRACK_GAP if roll.headers["track"][fresh].any() else GAP)
        around = np.union1d(fresh, around[roll.sightings[around] != 0])
        crops, new = roll[around], roll.sightings[around] == 0
        known, run = np.unique(np.where(new, around - len(roll), crops.sightings), return_inverse=True)
        known = known[len(fresh) :]
        self._describe(recent, known[(recent.slots_of(known) == 0) | np.isin(known, _ids(self._changed))])
        facts, (embeddings, flaws) = recent.facts[slots := recent.slots_of(known)], self._looks(roll.headers[fresh])
        runs = Runs(
            np.concatenate([recent.metric(embeddings), recent.vectors[slots] * facts["tightness"][:, None]]),
            np.concatenate([flaws, facts["spoilage"]]),
            np.concatenate([roll.headers["person"][fresh], facts["person"]]),
            np.arange(len(fresh) + len(known)) < len(fresh),
        )
        places = np.union1d(fresh, self._crops_in(known))
        run_of = np.searchsorted(known, roll.sightings[places]) + len(fresh)
        run_of[roll.sightings[places] == 0] = np.arange(len(fresh))
        barred = self.links.rules.among(roll.rows[places], run_of)[1]
        groups = find_sightings(crops, run, runs, recent.metric, barred)
        before, sizes = np.concatenate([0 * fresh, known]), np.concatenate([0 * fresh, facts["crops"]])
        ids, self.links.unused = inherit(groups, before, sizes, self.links.unused)
        moved = ids[run_of] != roll.sightings[places]
        self._assign(places[moved], ids[run_of][moved])

    def _refresh(self, recent: Recent) -> Integers:
        """Describe the sightings that have changed, and return those that are still there."""
        left = self._describe(recent, changed := _ids(self._changed))
        self._changed.clear()
        gone = np.setdiff1d(changed, left)
        self._turnover += len(changed)
        if len(gone):
            self._unsettle(recent, recent.remove(gone))
        return left

    def _describe(self, recent: Recent, ids: Integers) -> Integers:
        found, roll, places = [NONE], self.links.roll, self._crops_in(ids)
        share = np.searchsorted(np.sort(ids)[::SIGHTINGS_AT_ONCE], roll.sightings[places], "right")
        for each in np.unique(share):
            facts, looks = describe(roll[places[share == each]], self._looks, recent.metric)
            recent.put(facts, looks)
            found.append(facts["id"])
        return np.concatenate(found)

    def _find_identities(
        self, recent: Recent, sightings: Integers, bridges: Pairs = (NONE, NONE), tries: int = 3
    ) -> None:
        """Link these again, with every identity that they or their neighbours are in."""
        roll, seeds = self.links.roll, _nonzero(recent.slots_of(sightings))
        likely = recent.neighbours[seeds][recent.evidence[seeds] > recent.metric.luck]
        facts = recent.facts[_nonzero(np.concatenate([seeds, likely, *bridges]))]
        inside = np.isin(roll.sightings, facts["id"])
        if len(people := _nonzero(facts["person"])):
            inside |= np.isin(roll.headers["person"], people) & (roll.sightings != 0)
        places = np.flatnonzero(inside | np.isin(roll.identities, _nonzero(roll.identities[inside])))
        if not len(places):
            return
        ids, node, sizes = np.unique(roll.sightings[places], return_inverse=True, return_counts=True)
        self._describe(recent, ids[recent.slots_of(ids) == 0])
        slots = recent.slots_of(ids)
        before, ends = recent.facts["identity"][slots], [np.searchsorted(ids, recent.facts["id"][e]) for e in bridges]
        said = self.links.rules.among(roll.rows[places], node)
        groups = find_identities(recent, slots, *said, (ends[0], ends[1]))
        after, self.links.unused = inherit(groups, before, sizes, self.links.unused)
        recent.facts["identity"][slots] = after
        moved = places[after[node] != roll.identities[places]]
        roll.identities[places] = after[node]
        self.links.moved.append(roll.rows[moved])
        self._moves += int(np.count_nonzero(after != before))
        if tries > 1 and (not len(bridges[0]) or len(moved)) and len((bridges := find_bridges(recent, slots))[0]):
            self._find_identities(recent, NONE, bridges, tries - 1)

    def _looks(self, headers: Headers) -> Looks:
        site, order = self._site(), headers["row"].argsort()
        looks = Looks(np.zeros((len(order), site.manifest.dimensions), np.float32), np.zeros(len(order), np.float32))
        for start in range(0, len(order), 1024):
            rows, features = self._read(headers[order[start : start + 1024]])
            places = order[np.searchsorted(headers["row"], rows, sorter=order)]
            looks.embeddings[places] = features.embeddings
            looks.spoilage[places] = spoilage(site.corrected(features), site.usual_sameness)
        return looks

    def _crops_in(self, sightings: Integers) -> Integers:
        return np.flatnonzero(np.isin(self.links.roll.sightings, sightings)) if len(sightings) else NONE

    def _assign(self, places: Integers, sightings: Integers | int, identities: int | None = None) -> None:
        roll = self.links.roll
        self._touch(places)
        roll.sightings[places] = sightings
        if identities is not None:
            roll.identities[places] = identities
        self._touch(places)
        self.links.moved.append(roll.rows[places])

    def _touch(self, places: Integers) -> None:
        self._changed.update(_nonzero(self.links.roll.sightings[places]).tolist())

    def _unsettle(self, recent: Recent, slots: Integers) -> None:
        self._unsettled.update(recent.facts["id"][slots].tolist())

    def _unsettle_identities(self, identities: Integers) -> None:
        if self.recent is not None:
            self._unsettle(self.recent, np.flatnonzero(np.isin(self.recent.facts["identity"], _nonzero(identities))))


def _ids(sightings: Iterable[int]) -> Integers:
    return np.sort(np.fromiter(sightings, np.int64))


def _take(sightings: set[int], most: int | None = None) -> Integers:
    taken = _ids(islice(sightings, most))
    sightings.difference_update(taken.tolist())
    return taken


def _nonzero(numbers: Integers) -> Integers:
    return np.unique(numbers[numbers != 0])
