"""The step of a query that uses sightings, their links and travel times.

context = Context.of(recent, features, seen)
ranked = site.rank(query, shortlist + context.leads(...))
distances, chances = context.judge(site, ranked)
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from fusereid.linking.identities import THRESHOLD
from fusereid.linking.merging import Mask, places_in_runs
from fusereid.linking.recent import EXEMPLARS, Recent
from fusereid.linking.roll import GAP, Headers, Roll
from fusereid.linking.travel import MOST, Spans
from fusereid.model.features import Features, Floats, Integers, unit
from fusereid.search.probability import chance, log_odds
from fusereid.search.site import Ranked, Site

CONSIDERED = 300
"""The sightings that look most like the query are weighed with their times."""
QUERY_TIME = 0.65
"""Evidence for a unit of travel odds from the query's own time."""
ANCHORS, TEMPERATURE, PULL = 8, 0.5, 3.0
"""The likeliest sightings join the query and outweigh it. One a temperature below the best counts e times less."""
TRAVEL_WEIGHT, ENOUGH_ODDS = 0.05, 3.5
"""Likeness for each unit of travel odds from the anchors, up to this many."""
SAME_IDENTITY, SAME_CAMERA = 0.06, 0.1
"""Likeness for being linked to the anchors, and against sharing their camera, which makes strangers alike too."""
SCALE, OWN_SHARE = 3.0, 0.08
"""A distance is this multiple of what the likeness lacks, and this share of the crop's own distance."""
LEADS_PER_RESULT, MOST_LEADS = 3, 600
CROP_SHARE = 0.25
"""Of a crop's vector, this much is its own and the rest its sighting's. So a poor crop comes after the good ones."""
COPY = 0.3
"""A crop within this global distance of the query is nearly the same picture, and needs little context."""
BEFORE_REPEATS = 3
"""Past this many crops of a long sighting, the rest come after the person's other sightings."""
ODDS = {"": -2.79, "model": 0.44, "look": 0.74, "rivals": -0.72, "timed": -1.85, "time": 0.35, "best time": 0.7}
"""A logistic regression for the log-odds of a match. `docs/linking.md` says what it was fitted on."""
RIVALS = slice(2, 5)
"""Of the likeliest identities. The first two may both be the person."""
ORDINARY_DOUBT = 0.06


@dataclass(frozen=True)
class Context:
    """A query, joined by the sightings that are likeliest to show the person."""

    recent: Recent
    seen: Spans | None
    own: Floats
    nearest: Integers
    """The slots that were considered, the likeliest first."""
    evidence: Floats
    """For each of them, beyond what luck gives."""
    weights: Floats
    """Of the first few, which are the anchors."""
    vector: Floats

    @classmethod
    def of(cls, recent: Recent, crops: Features, seen: Spans | None) -> Self:
        """`seen` is where and when the query was taken. Its camera is zero if that is not known."""
        metric = recent.metric
        slots, smoothed = recent.nearest(own := metric(crops.embeddings.sum(0)), CONSIDERED)
        evidence = metric.evidence(np.mean([smoothed, recent.vectors[slots] @ own], 0)) - metric.luck
        evidence += QUERY_TIME * _timeliness(recent, seen, slots)
        order = np.argsort(-evidence)
        slots, evidence = slots[order], evidence[order]
        weights = np.exp((evidence[:ANCHORS] - evidence[:1]) / TEMPERATURE)
        weights *= chance(2 * evidence[:ANCHORS]) / weights.sum()
        vector = unit(own + PULL * weights @ recent.smoothed[slots[:ANCHORS]])
        return cls(recent, seen, own, slots, evidence, weights, vector)

    def leads(self, roll: Roll, top_k: int, wanted: Callable[[Headers], Mask] | None = None, each: int = 0) -> Headers:
        """Crops of the likeliest sightings, for the shortlist. With `each`, one of each, and so many of an identity."""
        count = min(MOST_LEADS, LEADS_PER_RESULT * top_k)
        recent, anchors = self.recent, self.nearest[:ANCHORS][self.weights > 0.1]
        slots, identities = [self.nearest, recent.neighbours[anchors].ravel()], recent.facts["identity"][anchors]
        slots += [np.flatnonzero(recent.identities == one)[-CONSIDERED:] for one in set(identities.tolist()) - {0}]
        found = np.unique(np.concatenate(slots))
        found = found[np.argsort(-self._likeness(found, recent.smoothed[found]))]
        if each:
            owners: Integers = recent.facts["identity"][found]
            order = owners.argsort(kind="stable")
            early = places_in_runs(owners[order]) < each
            found = found[np.sort(order[early])]
        facts = recent.facts[found if wanted else found[:count]]
        shown = np.where(facts["crops"] > EXEMPLARS, BEFORE_REPEATS, EXEMPLARS) if not each else np.ones(len(facts))
        rows = facts["exemplars"][np.arange(EXEMPLARS) < shown[:, None]]
        headers = roll.headers[roll.find(rows)[0]]
        return (headers[wanted(headers)] if wanted else headers)[:count]

    def judge(self, site: Site, ranked: Ranked) -> tuple[Floats, Floats | None]:
        """The distance and the probability of each result, in the order of the model's own ranking."""
        recent, ranking = self.recent, ranked.ranking
        slots = recent.slots_of(ranked.candidates.sightings[ranking.order])
        own = recent.metric(ranked.candidates.features.embeddings[ranking.order])
        vectors = np.where(slots[:, None], recent.smoothed[slots], own)
        lacking = (1 - self._likeness(slots, vectors + CROP_SHARE * (own - vectors), recent.reliance)).clip(0)
        distances = SCALE * lacking * np.minimum(1, ranking.global_distance / COPY)
        distances += (1 - recent.reliance * (1 - OWN_SHARE)) * ranking.distance
        return self._repeats_last(slots, distances.astype(np.float32)), self._chances(site, ranked, slots, vectors)

    def _likeness(self, slots: Integers, vectors: Floats, reliance: float = 1) -> Floats:
        """Up to about 1, for the query's own sighting. The slot is zero for a crop that is in no recent sighting."""
        recent, anchors = self.recent, self.nearest[:ANCHORS, None]
        identities, cameras = recent.facts["identity"], recent.facts["camera"]
        against = SAME_IDENTITY * (identities[anchors] != identities[slots]) + SAME_CAMERA * (
            cameras[anchors] == cameras[slots]
        )
        likeness: Floats = 1 - reliance * (1 - recent.metric.likeness(vectors @ self.vector) + self.weights @ against)
        if len(recent.travel.keys):
            odds = recent.travel(recent.spans(anchors[:2]), recent.spans(slots))
            odds = np.where(anchors[:2] == slots, MOST, odds)
            likeness -= TRAVEL_WEIGHT * (self.weights[:2] @ (ENOUGH_ODDS - odds).clip(0))
        return likeness

    def _repeats_last(self, slots: Integers, distances: Floats) -> Floats:
        recent, order = self.recent, np.lexsort((distances, slots))
        long, place = recent.facts["crops"][slots[order]] > EXEMPLARS, places_in_runs(slots[order])
        repeats, firsts = order[long & (place >= BEFORE_REPEATS)], order[(place == 0) & (slots[order] != 0)]
        if len(repeats):
            own, sighting = np.unique(slots[repeats], return_inverse=True)
            alike = recent.metric.likeness(recent.smoothed[own] @ recent.smoothed[slots[firsts]].T) > THRESHOLD
            alike |= recent.facts["identity"][own, None] == recent.facts["identity"][slots[firsts]]
            last = (alike * distances[firsts]).max(1)[sighting]
            distances[repeats] = np.maximum(distances[repeats], last + 1e-3 * distances[repeats])
        return distances

    def _chances(self, site: Site, ranked: Ranked, slots: Integers, vectors: Floats) -> Floats | None:
        """The model's own odds, moved by the sighting's look, the query's time, and how near other people come."""
        recent, curve = self.recent, site.manifest.calibration
        if curve is None or not recent.reliance:
            return site.probability(ranked)
        own = log_odds(curve, evidence := site.evidence(ranked), site.crowd.size)
        identities, considered = recent.facts["identity"], np.concatenate([self.nearest, slots])
        rivals = self.evidence[np.sort(np.unique(identities[self.nearest], return_index=True)[1])][RIVALS]
        times, identity = _timeliness(recent, self.seen, considered), np.unique(identities[considered], False, True)[1]
        np.maximum.at(best := np.zeros(len(times), np.float32), identity, times)
        terms = {
            "": 1,
            "model": own,
            "look": recent.metric.evidence(vectors @ self.own) - recent.metric.luck,
            "rivals": rivals.mean() if len(rivals) else 0,
            "timed": self.seen is not None and len(recent.travel.keys) > 0,
            "time": times[len(self.nearest) :],
            "best time": best[identity[len(self.nearest) :]],
        }
        odds = sum(ODDS[name] * value for name, value in terms.items())
        # A flaw counts against a match in full, as it does for the model alone.
        odds += (1 - ODDS["model"]) * curve.slope * (evidence.doubt - ORDINARY_DOUBT).clip(0)
        return chance(own + recent.reliance * (slots != 0) * (odds - own)) * ranked.query.legibility.detail


def _timeliness(recent: Recent, seen: Spans | None, slots: Integers) -> Floats:
    """The travel odds from the query's own time."""
    if seen is None:
        return np.zeros(len(slots), np.float32)
    spans = recent.spans(slots)
    meanwhile = np.abs(seen.until(spans)) <= GAP / 3
    if not seen.cameras.any():
        return meanwhile * np.float32(MOST / 2)
    return np.where(meanwhile & (spans.cameras == seen.cameras), np.float32(MOST), recent.travel(seen, spans))
