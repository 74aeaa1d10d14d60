"""Adding a batch across shards, all or nothing.

Its crops are first staged, unseen, in their buckets. One key then takes the verdict, `committed` or `aborted`, from
whoever sets it first. Any server can carry a verdict out, so a batch is whole even if its own server dies.
"""

import os
import time
from contextlib import suppress

import numpy as np

from fusereid_server.faults import Fault
from fusereid_server.storage.crops import Batch, headers_of, id_hash
from fusereid_server.storage.redis import layout, scripts
from fusereid_server.storage.redis.buckets import Buckets
from fusereid_server.storage.redis.layout import FIRST
from fusereid_server.storage.redis.nodes import pairs

ABANDONED_SECONDS = 10.0
"""A batch that has no verdict after this long is aborted."""
VERDICT_SECONDS = 30 * 86400
_COMMITTED, _ABORTED = b"committed", b"aborted"
_NAME_BYTES = 16


def add(buckets: Buckets, batch: Batch) -> bool:
    name, ids, headers = os.urandom(_NAME_BYTES), [id_hash(c.record.id) for c in batch.crops], headers_of(batch.crops)
    count, highest = int(np.count_nonzero(headers["row"] == 0)), int(headers["row"].max())
    last = buckets.ask_first("EVAL", scripts.NUMBER, 1, FIRST.state, count, highest, safety="replica")
    headers["row"][:count] = np.arange(last - count, last) + 1
    each: list[list[object]] = [
        [id, *layout.naming(crop, header), "image", crop.image]
        for id, crop, header in zip(ids, batch.crops, headers, strict=True)
    ]
    for space, codes in batch.vectors.items():
        for fields, own in zip(each, codes, strict=True):
            fields += [layout.field_of(space), own.tobytes()]
    for fields, (mark, sealed) in zip(each, batch.marks, strict=False):
        fields += ["mark", mark, "sealed", sealed]
    try:
        staged = buckets.run_on(scripts.STAGE, ids, (batch.version, name, time.time()), each, "replica")
    except Fault:
        with suppress(Fault):  # If this fails too, `settle` will find what is left.
            _carry_out(buckets, name, ids, _ABORTED)
        raise
    verdict = _decide(buckets, name, _COMMITTED) if all(staged) else _ABORTED
    _carry_out(buckets, name, ids, verdict)
    with suppress(Fault):
        buckets.ask_first("UNLINK", FIRST.verdict(name))
    return verdict == _COMMITTED


def settle(buckets: Buckets, abort: bool) -> None:
    overdue = time.time() - ABANDONED_SECONDS
    staged: dict[bytes, tuple[float, list[bytes]]] = {}
    for reply in buckets.ask_all(lambda bucket: ("ZRANGE", bucket.staged, 0, -1, "WITHSCORES")):
        for member, since in pairs(reply).items():
            staged.setdefault(member[:_NAME_BYTES], (float(since), []))[1].append(member[_NAME_BYTES:])
    for name, (since, ids) in staged.items():
        if abort or since <= overdue or buckets.ask_first("EXISTS", FIRST.verdict(name)):
            _carry_out(buckets, name, ids, _decide(buckets, name, _ABORTED))


def _decide(buckets: Buckets, name: bytes, verdict: bytes) -> bytes:
    """Return the verdict that stands, which is this one only if there was none."""
    command = ("EVAL", scripts.DECIDE, 1, FIRST.verdict(name), verdict, VERDICT_SECONDS)
    standing: bytes = buckets.ask_first(*command, safety="replica")
    return standing


def _carry_out(buckets: Buckets, name: bytes, ids: list[bytes], verdict: bytes) -> None:
    buckets.run_on(scripts.SETTLE, ids, (name, verdict), [[id] for id in ids], "replica or disk")
