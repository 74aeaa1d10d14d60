"""Finding the nearest crops within a selection, by asking every bucket and merging the answers.

Vector sets are scanned unless the URL says `graph=true`. Among many near-identical frames, a walk of their graph
misses one lone crop in twenty, however wide it is.
"""

import math

import numpy as np

from fusereid.model.features import Floats, Integers, unit
from fusereid_server.storage import selection
from fusereid_server.storage.crops import Headers
from fusereid_server.storage.redis import layout
from fusereid_server.storage.redis.buckets import Buckets
from fusereid_server.storage.redis.layout import Bucket, to_handles
from fusereid_server.storage.redis.nodes import Command
from fusereid_server.storage.selection import GroupBy, Selection
from fusereid_server.storage.state import Space
from fusereid_server.storage.store import Vectors

EFFORT = 256
THREADED_FROM = 10_000
"""A smaller bucket is scanned in less time than Redis takes to start a thread for it."""
READING_COST = 4
"""Reading a crop's vectors costs about as much as this many of a bucket's answers."""
SPARE = 0.1
"""Redis rounds vectors its own way, so this share more are read, and scored again."""
PER_GROUP = selection.CROPS_PER_GROUP + 1
"""Likewise one more of each group."""


def vectors(buckets: Buckets, space: Space, handles: Headers) -> Vectors:
    handles, found = buckets.fields(handles["id"].tolist(), layout.field_of(space), space=space)
    return Vectors(handles, np.frombuffer(b"".join([codes for (codes,) in found]), np.int8).reshape(-1, space.width))


def nearest(
    buckets: Buckets,
    size: int,
    graph: bool,
    space: Space,
    probe: Floats,
    count: int,
    wanted: Selection,
    by: GroupBy | None,
) -> Vectors:
    """`size` is about how many crops the gallery has.

    Each bucket is asked for about twice its share, and all for more if that may have cut any of the best off. Once
    that would cost more than reading every crop of the selection, those are read.
    """
    spans, spared = layout.spans(wanted), math.ceil(count * (1 + SPARE) * (PER_GROUP / (PER_GROUP - 1) if by else 1))
    most = buckets.count(spans) if wanted else size
    asked = 2 * spared * max(1, size) // max(1, most) // len(buckets.all) + 12

    vector, threading = probe.astype("<f4").tobytes(), ["NOTHREAD"] * (size < THREADED_FROM * len(buckets.all))

    def command(bucket: Bucket) -> Command:
        how = ("EF", min(10**6, max(EFFORT, asked))) if graph else ("TRUTH",)
        return "VSIM", bucket.vectors(space.number), "FP32", vector, "WITHSCORES", "COUNT", asked, *how, *threading

    while asked * len(buckets.all) < READING_COST * most:
        replies = buckets.ask_all(command, space)
        handles = to_handles([member for reply in replies for member in reply[::2]])
        scores = np.array([float(score) for reply in replies for score in reply[1::2]], np.float32)
        best = _best(handles, scores, spared, wanted, by, PER_GROUP)
        unseen = [float(reply[-1]) for reply in replies if len(reply) == 2 * asked]
        if not unseen or (len(best) == spared and np.float32(max(unseen)) <= scores[best].min()):
            handles = handles[best]
            break
        asked *= 4
    else:
        handles = np.concatenate([some[selection.inside(some, wanted)] for some in buckets.scan(spans)])
    # Labels may have changed since the search.
    handles, codes = vectors(buckets, space, np.sort(handles, order="row"))
    cosines = unit(codes[:, : space.dimensions]) @ probe
    best = np.sort(_best(handles, cosines, count, wanted, by, selection.CROPS_PER_GROUP))
    return Vectors(handles[best], codes[best])


def _best(handles: Headers, scores: Floats, count: int, wanted: Selection, by: GroupBy | None, each: int) -> Integers:
    kept = np.flatnonzero(selection.inside(handles, wanted))
    return kept[selection.nearest(scores[kept], count, selection.groups(handles, by, kept) if by else None, each)]
