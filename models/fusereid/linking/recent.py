"""The sightings that changed last: where and when each was, how it looks, and which others it is most like."""

import copy
from typing import Self

import numpy as np

from fusereid.linking.merging import Pairs, highest, places_in_runs
from fusereid.linking.metric import Metric
from fusereid.linking.travel import Spans, Travel
from fusereid.model.features import Floats, Integers, unit
from fusereid.search.probability import chance

HORIZON = 65_536
"""How many are kept. Older ones stay in their identities, but are not compared with new ones."""
EXEMPLARS = 8
"""A sighting's look is that of up to this many of its crops, spread over its time."""
CONSIDERED, NEIGHBOURS = 160, 6
"""Of the sightings that look most alike, this many are weighed with their times, and this many are kept."""
TRAVEL_WEIGHT, SAME_CAMERA, SPOILAGE_WEIGHT = 0.85, 1.6, 12
"""Evidence for a unit of travel odds, and against a shared camera and a shared flaw, which make strangers alike."""
MARGIN = 0.8
"""A neighbour counts by half when its evidence is this far past what luck gives."""
TEMPERATURE, PULL = 1.3, 2
"""A neighbour counts e times less for each temperature below the best. Together they weigh this much against one."""
RELIED_FROM, RELIED_SHARE, WELL_SEEN = (300, 700), (0.35, 0.6), 4
"""Reliance grows from none to full over these numbers of sightings, and over these shares of them that are of
people seen well: four times, where a sighting of several crops counts as two."""
SKETCH, SKETCHED_FROM, SKETCH_SPARE = 56, 20_000, 4
"""Among this many sightings, a query first scans only their main axes, for this many times more than it wants."""
SIGHTING = np.dtype(
    [
        *((name, "i8") for name in ("id", "identity", "camera", "track", "person", "crops", "changed")),
        ("first", "f8"),
        ("last", "f8"),
        ("spoilage", "f4"),
        ("tightness", "f4"),
        ("exemplars", "i8", EXEMPLARS),
    ]
)
"""`exemplars` are rows, the best first, and then zeros. `tightness` is the mean cosine of a crop to the look."""


class Recent:
    """A table of slots. A free one has the id zero, and slot 0 is always free: it stands for no neighbour."""

    def __init__(self, width: int, metric: Metric, travel: Travel) -> None:
        self.metric, self.travel, self.slots = metric, travel, dict[int, int]()
        self.facts, self.looks = np.zeros(1, SIGHTING), np.zeros((1, width), np.float16)
        self.facts["first"] = self.facts["last"] = np.nan
        self.vectors = self._mapped(self.looks)
        self._halfway, self.smoothed = self.vectors.copy(), self.vectors.copy()
        """Each vector, drawn towards its neighbours'."""
        self.neighbours, self.evidence = np.zeros((1, NEIGHBOURS), np.int64), np.zeros((1, NEIGHBOURS), np.float32)
        self.size, self.reliance = 1, 0.0
        self.identities, self._sketches = np.zeros(0, np.int64), self.smoothed
        """Copies that are quick to scan. They are as of the last `review`."""

    def used(self) -> Integers:
        return np.flatnonzero(self.facts["id"][: self.size])

    def slots_of(self, ids: Integers) -> Integers:
        """Zero for a sighting that is not here."""
        return np.array([self.slots.get(each, 0) for each in ids.tolist()], np.int64)

    def spans(self, slots: Integers) -> Spans:
        return Spans(self.facts["camera"][slots], self.facts["first"][slots], self.facts["last"][slots])

    def under(self, metric: Metric, travel: Travel) -> Self:
        """A copy for what has been learnt since, while queries go on with this one. It has the old neighbours."""
        other = copy.copy(self)
        other.metric, other.travel, other.slots = metric, travel, self.slots.copy()
        other.facts, other.neighbours = self.facts.copy(), self.neighbours.copy()
        other.vectors = other._mapped(self.looks) * (self.facts["id"] != 0)[:, None]
        other._halfway, other.smoothed = other.vectors.copy(), other.vectors.copy()
        other.smooth(other.used())
        other.review()
        return other

    def put(self, facts: np.ndarray, looks: Floats) -> None:
        slots = self.slots_of(facts["id"])
        new = np.flatnonzero(slots == 0)
        slots[new] = self._free_slots(len(new))
        self.looks[slots], self.vectors[slots], self.facts[slots] = looks, self.metric(looks), facts
        self._halfway[slots[new]] = self.smoothed[slots[new]] = self.vectors[slots[new]]
        self.size = max(self.size, int(slots.max(initial=0)) + 1)
        self.slots.update(zip(facts["id"][new].tolist(), slots[new].tolist(), strict=True))

    def remove(self, ids: Integers) -> Integers:
        """Return the slots that had one of them as a neighbour."""
        slots = np.array([self.slots.pop(each) for each in ids.tolist() if each in self.slots], np.int64)
        for column in (self.facts, self.looks, self.vectors, self._halfway, self.smoothed, self.neighbours):
            column[slots] = 0
        lost = np.isin(self.neighbours, slots)
        self.neighbours[lost] = 0
        self.smooth(bereft := np.flatnonzero(lost.any(1)))
        return bereft

    def trim(self) -> None:
        if (excess := len(self.slots) - HORIZON) > 0:
            used = self.facts[self.used()]
            self.remove(used["id"][np.argpartition(used["changed"], excess)[:excess]])

    def nearest(self, vector: Floats, count: int) -> tuple[Integers, Floats]:
        """The slots whose smoothed vectors are nearest, and their cosines."""
        if len(sketches := self._sketches) > SKETCHED_FROM:
            slots = highest((sketches @ vector[-sketches.shape[1] :])[None], SKETCH_SPARE * count)[0]
            cosines = self.smoothed[slots] @ vector
        else:
            cosines = self.smoothed[: self.size] @ vector
            slots = np.arange(len(cosines))
        best = highest(cosines[None], count)[0]
        best = best[self.facts["id"][slots[best]] != 0]
        return slots[best], cosines[best]

    def review(self) -> None:
        """Get ready for queries. Among few sightings, or people who were seen once, the links would mislead them."""
        self.identities, used = self.facts["identity"][: self.size].copy(), self.used()
        self._sketches = self.smoothed[: self.size, -SKETCH:].copy()
        identity = np.unique(self.identities[used], return_inverse=True)[1]
        well_seen = np.bincount(identity, self.facts["crops"][used].clip(max=2))[identity] >= WELL_SEEN
        share = np.count_nonzero(well_seen) / max(1, len(used))
        self.reliance = float(np.interp(len(used), RELIED_FROM, (0, 1)) * np.interp(share, RELIED_SHARE, (0, 1)))

    def connect(self, slots: Integers, mutual: bool) -> Integers:
        """Find their neighbours. If `mutual`, they may become others' too. Return those whose neighbours changed."""
        found = [self._considered(slots[start : start + 256]) for start in range(0, len(slots), 256)]
        others, evidence = map(np.concatenate, zip(*found, strict=True))
        best = np.argsort(-evidence, 1)[:, :NEIGHBOURS]
        self.neighbours[slots] = 0
        self.neighbours[slots, : best.shape[1]] = np.take_along_axis(others, best, 1)
        self.evidence[slots, : best.shape[1]] = np.take_along_axis(evidence, best, 1)
        changed = np.union1d(slots, self._offer(slots, others, evidence)) if mutual else slots
        self.smooth(changed)
        return changed

    def smooth(self, slots: Integers) -> None:
        """Each is drawn towards its neighbours, and then again towards what those have become."""
        changed = np.zeros(len(self.facts), bool)
        changed[slots] = True
        further = np.flatnonzero(changed | changed[self.neighbours].any(1))
        for each, source, out in ((slots, self.vectors, self._halfway), (further, self._halfway, self.smoothed)):
            for some in np.array_split(each, 1 + len(each) // 512):
                out[some] = unit(
                    self.vectors[some] + (self._pulls(some)[:, None] @ source[self.neighbours[some]])[:, 0]
                )

    def weigh(self, pairs: Pairs, cosines: Floats) -> Floats:
        """The evidence that each pair is one person, from looks and times."""
        spans, spoilage = [self.spans(slots) for slots in pairs], self.facts["spoilage"]
        evidence = self.metric.evidence(cosines) + np.float32(TRAVEL_WEIGHT) * self.travel(*spans)
        evidence -= np.float32(SAME_CAMERA) * (spans[0].cameras == spans[1].cameras)
        evidence -= SPOILAGE_WEIGHT * np.minimum(spoilage[pairs[0]], spoilage[pairs[1]]).clip(0)
        return evidence

    def _pulls(self, slots: Integers) -> Floats:
        neighbours = self.neighbours[slots]
        evidence = np.where(neighbours, self.evidence[slots], np.float32(-30))
        shares = np.exp((evidence - evidence.max(1, keepdims=True)) / TEMPERATURE)
        shares *= np.sqrt(self.facts["crops"][neighbours].clip(1, EXEMPLARS))
        trust = chance(2 * (evidence - np.float32(self.metric.luck + MARGIN)))
        pulls: Floats = PULL * trust * shares / shares.sum(1, keepdims=True)
        return pulls

    def _considered(self, slots: Integers) -> tuple[Integers, Floats]:
        cosines = self.vectors[slots] @ self.vectors[: self.size].T
        cosines[np.arange(len(slots)), slots] = -1
        others = highest(cosines, CONSIDERED)
        evidence = self.weigh((slots[:, None], others), np.take_along_axis(cosines, others, 1))
        real = (self.facts["id"][others] != 0) & (others != slots[:, None])
        return others * real, np.where(real, evidence, np.float32(-30))

    def _offer(self, slots: Integers, others: Integers, evidence: Floats) -> Integers:
        """Make these the neighbours of others, in the place of worse ones and of what they were before."""
        fresh = np.zeros(self.size, bool)
        fresh[slots] = fresh[0] = True
        worst = np.where(self.neighbours[: self.size, -1], self.evidence[: self.size, -1], -np.inf)
        offers = ~fresh[others] & (evidence > worst[others])
        outdated = fresh[self.neighbours[: self.size]] & (self.neighbours[: self.size] != 0)
        takers = np.union1d(others[offers], np.flatnonzero(outdated.any(1) & ~fresh))
        kept = ~fresh[self.neighbours[takers]]
        owner = np.concatenate([np.repeat(takers, kept.sum(1)), others[offers]])
        neighbour = np.concatenate([self.neighbours[takers][kept], np.repeat(slots, offers.sum(1))])
        strength = np.concatenate([self.evidence[takers][kept], evidence[offers]])
        order = np.lexsort((-strength, owner))
        place = places_in_runs(owner[order])
        order, place = order[place < NEIGHBOURS], place[place < NEIGHBOURS]
        self.neighbours[takers] = 0
        self.neighbours[owner[order], place], self.evidence[owner[order], place] = neighbour[order], strength[order]
        return takers

    def _free_slots(self, count: int) -> Integers:
        if (short := count + len(self.slots) + 1 - len(self.facts)) > 0:
            for name in ("facts", "looks", "vectors", "_halfway", "smoothed", "neighbours", "evidence"):
                column = getattr(self, name)
                more = np.zeros((short + len(column) // 8, *column.shape[1:]), column.dtype)
                setattr(self, name, np.concatenate([column, more]))
        return np.flatnonzero(self.facts["id"] == 0)[1 : count + 1]

    def _mapped(self, looks: np.ndarray) -> Floats:
        return np.concatenate([self.metric(looks[start : start + 4096]) for start in range(0, len(looks), 4096)])
