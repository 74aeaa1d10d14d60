"""Finding sightings: unbroken runs of one person's crops in one camera. A track id is a hint, and no more."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fusereid.linking.corrections import Rules
from fusereid.linking.merging import (
    Edges,
    Groups,
    Mask,
    Pairs,
    Times,
    differ,
    in_sequence,
    joined,
    places_in_runs,
    starting_within,
)
from fusereid.linking.metric import Metric
from fusereid.linking.recent import EXEMPLARS, SIGHTING, SPOILAGE_WEIGHT
from fusereid.linking.roll import GAP, TRACK_GAP, Headers, Roll, gaps, tracks_of
from fusereid.model.features import Floats, Integers, unit

THRESHOLD = 5.2
"""The evidence at which two runs are one sighting. The constants below add to it, or take from it."""
NEAR, SAME_TRACK, OTHER_TRACK, UNTIMED = 0.9, 2.2, 1.5, 3.0
SAME_MOMENT = 5.0
"""Against runs that share all their moments. A detector may box one person twice, so one moment counts for half."""
SHARPNESS = 0.6
FOLLOWERS, PASSES = 48, 3
"""A run is compared with this many of those that start after it. Once they have been joined, it sees further."""
STRAY_CROPS, STRAY_SHARE = 2, 0.25
"""This many odd crops within a track, or this share, stay in its sighting, as when it passes behind a sign."""


class Looks(NamedTuple):
    """Of crops."""

    embeddings: Floats
    spoilage: Floats


Read = Callable[[Headers], Looks]
"""A crop that has been erased meanwhile gets zeros."""


class Runs(NamedTuple):
    """Each is a sighting that is known already, or a new crop."""

    vectors: Floats
    """The mean of its crops' unit vectors."""
    spoilage: Floats
    people: Integers
    fresh: Mask


def find_sightings(crops: Roll, run: Integers, runs: Runs, metric: Metric, barred: Pairs) -> Integers:
    """The group of each run. `run` gives that of each crop, and `barred` the runs that users have kept apart."""
    headers, times = crops.headers, crops.headers["captured_at"]
    groups = Groups(runs.vectors, np.bincount(run), runs.people)

    def of_runs(pairs: Pairs) -> Pairs:
        return run[pairs[0]], run[pairs[1]]

    def flawed(pairs: Pairs) -> Floats:
        penalty: Floats = SPOILAGE_WEIGHT * np.minimum(runs.spoilage[pairs[0]], runs.spoilage[pairs[1]]).clip(0)
        return penalty

    apart = joined(barred, of_runs(_in_view_together(crops)))
    timed = np.flatnonzero(crops.timed)
    first, second = starting_within(headers["camera"][timed], times[timed], times[timed], FOLLOWERS)
    first, second = timed[first], timed[second]
    untracked = (headers["track"][first] == 0) | (headers["track"][second] == 0)
    shared = Edges.of(of_runs((first[untracked], second[untracked])), -np.inf, SAME_MOMENT)
    on_track = of_runs(_steps(headers, (1, 2, 4, 8)))
    tracked = Edges.of(on_track, NEAR + SAME_TRACK - flawed(on_track))
    for _ in range(PASSES):
        nearby, nearness = _nearby(crops, groups.of[run], groups.of[runs.fresh])
        edges = Edges.join(tracked, Edges.of(nearby, nearness - flawed(nearby)), shared)
        if not groups.merge(edges, apart, lambda cosines: metric.evidence(cosines) - THRESHOLD, SHARPNESS):
            break
    groups.force(_strays(headers, groups.of[run], groups.weights), apart)
    return groups.of


def describe(crops: Roll, read: Read, metric: Metric) -> tuple[np.ndarray, Floats]:
    """The facts and the look of each sighting, from all of its crops. An odd crop counts for little."""
    crops = crops[np.lexsort((crops.headers["captured_at"], crops.sightings))]
    ids, starts, sighting, counts = np.unique(crops.sightings, True, True, True)
    headers, facts = crops.headers, np.zeros(len(ids), SIGHTING)
    facts["id"], facts["crops"], facts["identity"] = ids, counts, np.maximum.reduceat(crops.identities, starts)
    facts["camera"], facts["track"] = headers["camera"][starts], headers["track"][starts + counts // 2]
    facts["person"] = np.bitwise_or.reduceat(headers["person"], starts)
    facts["changed"] = np.maximum.reduceat(crops.rows, starts)
    times = np.where(crops.timed, headers["captured_at"], np.nan)
    facts["first"], facts["last"] = np.fmin.reduceat(times, starts), np.fmax.reduceat(times, starts)

    # Each exemplar is in the middle of its share of the sighting.
    shares = (2 * places_in_runs(sighting) * EXEMPLARS + counts[sighting] + np.array([[0], [2 * EXEMPLARS]])) // (
        2 * counts[sighting]
    )
    chosen = np.flatnonzero(shares[0] != shares[1])
    (embeddings, spoilage), sighting = read(headers[chosen]), sighting[chosen]
    vectors, place = metric(embeddings) * embeddings.any(1, keepdims=True), places_in_runs(sighting)

    def total(values: Floats) -> Floats:
        sums = np.zeros((len(ids), *values.shape[1:]), np.float32)
        for nth in range(EXEMPLARS):
            sums[sighting[place == nth]] += values[place == nth]
        return sums

    agreement = np.vecdot(vectors, unit(total(vectors))[sighting])
    weights = metric.likeness(agreement).clip(1e-3) ** 2
    weights /= total(weights)[sighting]
    facts["spoilage"], facts["tightness"] = total(weights * spoilage), total(weights * agreement)
    best = np.lexsort((spoilage - agreement, sighting))
    facts["exemplars"][sighting, place] = crops.rows[chosen[best]]
    return facts, unit(total(weights[:, None] * embeddings))


def divided(crops: Roll, rules: Rules) -> Integers:
    """A number for each crop, which divides the sightings in which users have told two people apart."""
    people, sides = crops.headers["person"], np.zeros(len(crops), np.int64)
    first, second = in_sequence(crops.sightings * (people != 0), people)
    changes = first[people[first] != people[second]]
    mixed = np.isin(crops.sightings, crops.sightings[changes])
    first, second = rules.among(crops.rows, crops.sightings)[1]
    if len(torn := np.flatnonzero(np.isin(crops.sightings, first[first == second]))):
        sides[torn] = rules.sides_of(crops.rows[torn])
    if not (mixed.any() or len(torn)):
        return np.unique(crops.sightings, return_inverse=True)[1]
    return np.unique(np.stack([crops.sightings, people * mixed, sides]), axis=1, return_inverse=True)[1].ravel()


def _steps(headers: Headers, steps: tuple[int, ...]) -> Pairs:
    """Crops that follow each other on a track, with no long pause between them."""
    times = headers["captured_at"]
    first, second = in_sequence(tracks_of(headers), times, steps)
    kept = times[second] - times[first] <= TRACK_GAP
    return first[kept], second[kept]


def _in_view_together(crops: Roll) -> Pairs:
    """Crops of different tracks, one taken at the other's moment or before that track's next crop."""
    places = np.flatnonzero(crops.timed & (crops.headers["track"] != 0))
    headers = crops.headers[places]
    times: Times = headers["captured_at"]
    ends, (earlier, later) = times.copy(), _steps(headers, (1,))
    ends[earlier] = np.maximum(times[earlier], times[later] - 1e-4)
    first, second = starting_within(headers["camera"], times, ends, FOLLOWERS)
    kept = headers["track"][first] != headers["track"][second]
    return places[first[kept]], places[second[kept]]


def _nearby(crops: Roll, group: Integers, fresh: Integers) -> tuple[Pairs, Floats]:
    """Groups that are close in time, of which at least one has a new crop, and what their nearness is worth."""
    order = np.lexsort((crops.headers["captured_at"], group))
    names, starts, counts = np.unique(group[order], return_index=True, return_counts=True)
    first, last = (crops.headers["captured_at"][order[ends]] for ends in (starts, starts + counts - 1))
    timed, new = crops.timed[order[starts]], np.isin(names, fresh)
    one, other = starting_within(crops.headers["camera"][order[starts]], first, last + GAP, FOLLOWERS)
    one, other = (ends[new[one] | new[other]] for ends in (one, other))
    nearness = NEAR * (1 - gaps(first[one], last[one], first[other], last[other]) / GAP)
    tracks = crops.headers["track"][order[starts]]
    nearness = np.where(timed[one] & timed[other], nearness, -UNTIMED) - OTHER_TRACK * differ(
        tracks[one], tracks[other]
    )
    return (names[one], names[other]), nearness.astype(np.float32)


def _strays(headers: Headers, group: Integers, sizes: Floats) -> Pairs:
    """Small groups that lie on one track only, between two crops of that track's largest group."""
    order = np.flatnonzero(tracks := tracks_of(headers))
    order = order[np.lexsort((headers["captured_at"][order], tracks[order]))]
    group, track = group[order], np.unique(tracks[order], return_inverse=True)[1]
    keys, first, counts = np.unique(track * len(sizes) + group, return_index=True, return_counts=True)
    last = len(order) - 1 - np.unique((track * len(sizes) + group)[::-1], return_index=True)[1]
    track, group = np.divmod(keys, len(sizes))
    by_size = np.lexsort((-counts, track))
    host = by_size[np.searchsorted(track[by_size], track)]
    stray = (counts == sizes[group]) & (counts <= np.maximum(STRAY_CROPS, STRAY_SHARE * counts[host]))
    stray &= (first[host] < first) & (last < last[host])
    return group[host[stray]], group[stray]
