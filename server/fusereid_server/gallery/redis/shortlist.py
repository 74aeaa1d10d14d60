"""Finding the nearest crops within a filter, by asking every bucket and merging the answers."""

import math

import numpy as np

from fusereid.model.features import Floats, unit
from fusereid.schemas import Filter, GroupBy, Record
from fusereid_server.gallery import selection
from fusereid_server.gallery.gallery import Shortlist
from fusereid_server.gallery.redis import layout, scripts
from fusereid_server.gallery.redis.layout import Bucket, Handles, to_handles
from fusereid_server.gallery.redis.nodes import Command
from fusereid_server.gallery.redis.store import Store, features_field, unpack_features

EXACT_PER_BUCKET = 3000
"""A bucket up to this size is scanned, which is as quick as walking its graph."""
NARROW = 2000
"""A filter with at most this many crops has them all read, since a graph's walk would miss some."""
EFFORT = 128
SPARE = 0.1
"""Redis rounds vectors its own way, so this share more are read, and scored again."""
PER_GROUP = selection.CROPS_PER_GROUP + 1
"""Likewise one more of each group."""


def shortlist(store: Store, size: int, probe: Floats, count: int, wanted: Filter, by: GroupBy | None) -> Shortlist:
    """`size` is about how many crops the gallery has."""
    effort, most = None, size
    if size > EXACT_PER_BUCKET * len(store.buckets):
        most = _count(store, layout.spans(wanted)) if wanted.conditions() else size
        # A filtered walk passes over all that lies outside the filter, so it is wide already.
        effort = EFFORT * most // size
    if effort is not None and wanted.conditions() and most <= NARROW:
        handles = np.concatenate(list(store.matching(wanted)))
    else:
        room = (1 + SPARE) * (PER_GROUP / selection.CROPS_PER_GROUP if by else 1)
        handles = _search(store, probe, math.ceil(count * room), wanted, by, effort)
    found = fetch(store, handles)
    # Labels may have changed since the search, and its filter compared only part of each key.
    kept = np.flatnonzero(selection.inside(found.entries, wanted))
    group = selection.groups(found.entries, by, kept) if by else None
    best = kept[selection.nearest(unit(found.entries["embedding"][kept]) @ probe, count, group)]
    best = best[found.entries["row"][best].argsort()]
    return Shortlist(found.entries[best], found.parts[best], lambda places: found.records(best[places]))


def fetch(store: Store, handles: Handles) -> Shortlist:
    found = [each[1:] for each in store.fields(handles["id"].tolist(), features_field(store.space), "record")]
    entries, parts = unpack_features(store.space, found)
    return Shortlist(entries, parts, lambda places: [Record.model_validate_json(found[at][2]) for at in places])


def _count(store: Store, spans: list[layout.Span]) -> int:
    ends = [end for span in spans for end in span]
    return sum(store.ask_all(lambda bucket: ("EVAL", scripts.COUNT, 1, bucket.index, *ends)))


def _search(store: Store, probe: Floats, count: int, wanted: Filter, by: GroupBy | None, effort: int | None) -> Handles:
    """Each bucket is asked for about twice its share, and all for more if that may have cut any of the best off.

    With no `effort`, the buckets are scanned.
    """
    asked = min(count, 2 * count // len(store.buckets) + 12)
    vector, expression = probe.astype("<f4").tobytes(), layout.expression(wanted)

    def command(bucket: Bucket) -> Command:
        how = ("TRUTH", "NOTHREAD") if effort is None else ("EF", min(10**6, max(effort, asked)))
        # By default a filtered walk gives up early, with too few results.
        within = ("FILTER", expression, "FILTER-EF", 2**31 - 1) if expression else ()
        return "VSIM", bucket.vectors, "FP32", vector, "WITHSCORES", "COUNT", asked, *how, *within

    while True:
        replies = store.ask_all(command)
        handles = to_handles([member for reply in replies for member in reply[::2]])
        scores = np.array([float(score) for reply in replies for score in reply[1::2]], np.float32)
        best = selection.nearest(scores, count, selection.groups(handles, by) if by else None, PER_GROUP)
        unseen = [float(reply[-1]) for reply in replies if len(reply) == 2 * asked]
        if not unseen or (len(best) == count and np.float32(max(unseen)) <= scores[best].min()):
            return handles[best]
        asked *= 4
