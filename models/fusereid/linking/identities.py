"""Joining sightings into identities."""

import numpy as np

from fusereid.linking.corrections import same_label
from fusereid.linking.merging import NONE, Edges, Groups, Pairs, differ, dots, in_sequence, joined, starting_within
from fusereid.linking.recent import EXEMPLARS, NEIGHBOURS, Recent
from fusereid.model.features import Floats, Integers, unit

THRESHOLD = 0.78
"""The mean likeness between two groups' smoothed vectors at which they are one person."""
MARGIN, SHORTFALL = 2.4, 0.25
"""Smoothing draws two lone strangers together too. So the best evidence between two groups should pass luck by the
margin: each unit that it falls short by takes from their likeness."""
STEPS = (1, 2, 3, 4, 6)
"""Of one identity's sightings in order of time, those this far apart count as linked."""


def links_within(facts: np.ndarray) -> Pairs:
    return in_sequence(facts["identity"], np.nan_to_num(facts["first"]), STEPS)


def find_identities(recent: Recent, slots: Integers, together: Pairs, barred: Pairs, bridges: Pairs) -> Integers:
    """The group of each slot. `together` and `barred` are what users have said. All pairs are places among `slots`."""
    facts, place = recent.facts[slots], np.full(len(recent.facts), -1)
    place[slots] = np.arange(len(slots))
    groups = Groups(recent.smoothed[slots], np.sqrt(facts["crops"].clip(max=EXEMPLARS)), facts["person"])
    for said in (together, same_label(facts["person"])):
        groups.force(said, barred)
    neighbours = place[recent.neighbours[slots]]
    near = np.repeat(np.arange(len(slots)), (neighbours >= 0).sum(1)), neighbours[neighbours >= 0]
    pairs = joined(near, links_within(facts), bridges)
    ends = slots[pairs[0]], slots[pairs[1]]
    beyond_luck = recent.weigh(ends, dots(recent.vectors, *ends)) - recent.metric.luck - MARGIN
    bonus = SHORTFALL * beyond_luck.clip(max=0)

    def score(cosines: Floats) -> Floats:
        return recent.metric.likeness(cosines) - THRESHOLD

    groups.merge(Edges.of(pairs, bonus), joined(barred, _at_once(facts)), score)
    return groups.of


def find_bridges(recent: Recent, slots: Integers) -> Pairs:
    """For each large identity among these slots, one of them and the likeliest sighting outside it.

    All the neighbours of such an identity's sightings may be its own, which would hide the person's other cameras.
    """
    slots = slots[recent.facts["identity"][slots].argsort()]
    ids, starts, counts = np.unique(recent.facts["identity"][slots], return_index=True, return_counts=True)
    inside, outside = [NONE], [NONE]
    large = np.flatnonzero(counts > NEIGHBOURS)
    for some in (large[start : start + 256] for start in range(0, len(large), 256)):
        means = np.stack([recent.smoothed[slots[starts[at] : starts[at] + counts[at]]].mean(0) for at in some])
        cosines = unit(means) @ recent.smoothed[: recent.size].T
        cosines[recent.facts["identity"][: recent.size] == ids[some, None]] = -1
        best = cosines.argmax(1)
        likely = recent.metric.likeness(np.vecdot(means, recent.smoothed[best])) > THRESHOLD
        likely &= (recent.facts["identity"][best] != ids[some]) & (recent.facts["id"][best] != 0)
        inside.append(slots[starts[some[likely]]])
        outside.append(best[likely])
    return np.concatenate(inside), np.concatenate(outside)


def _at_once(facts: np.ndarray) -> Pairs:
    """Sightings that one camera saw at once. Those that only touch must be on different tracks."""
    places = np.flatnonzero(np.isfinite(facts["first"]))
    timed = facts[places]
    first, second = starting_within(timed["camera"], timed["first"], timed["last"], len(timed))
    overlap = (timed["first"][second] < timed["last"][first]) & (timed["first"][first] < timed["last"][second])
    kept = overlap | differ(timed["track"][first], timed["track"][second])
    return places[first[kept]], places[second[kept]]
