"""Adding a batch across shards, all or nothing.

Its crops are first staged, unseen, in their buckets. One key then takes the verdict, `committed` or `aborted`, from
whoever sets it first. Any server can carry a verdict out, so a batch is whole even if its own server dies.
"""

import os
import time
from contextlib import suppress

from fusereid_server.gallery.crops import Packed, id_hash
from fusereid_server.gallery.redis import scripts
from fusereid_server.gallery.redis.layout import FIRST
from fusereid_server.gallery.redis.store import Store, features_field, naming, pack_features
from fusereid_server.refusals import Refusal

ABANDONED_SECONDS = 10.0
"""A batch that has no verdict after this long is aborted."""
VERDICT_SECONDS = 30 * 86400
_COMMITTED, _ABORTED = b"committed", b"aborted"
_BATCH_BYTES = 16


def reserve_rows(store: Store, count: int) -> int:
    """Return the first."""
    (last,) = store.run({FIRST: [("HINCRBY", FIRST.state, "rows", count)]}, "replica")[FIRST]
    return int(last) - count + 1


def add_batch(store: Store, packed: Packed) -> bool:
    """False, with nothing stored, if another batch has taken one of the ids."""
    batch, ids = os.urandom(_BATCH_BYTES), [id_hash(crop.record.id) for crop in packed.crops]
    each = [
        (id, *naming(entry, id), crop.record.model_dump_json(), crop.digest, crop.image, *pack_features(entry, parts))
        for id, crop, entry, parts in zip(ids, packed.crops, packed.entries, packed.parts, strict=True)
    ]
    try:
        taken = store.run_on(scripts.STAGE, ids, (batch, features_field(store.space), time.time()), each, "replica")
    except Refusal:
        with suppress(Refusal):  # If this fails too, `settle` will find what is left.
            _carry_out(store, batch, ids, _ABORTED)
        raise
    verdict = _ABORTED if any(taken) else _decide(store, batch, _COMMITTED)
    _carry_out(store, batch, ids, verdict)
    with suppress(Refusal):
        store.run({FIRST: [("DEL", FIRST.verdict(batch))]})
    return verdict == _COMMITTED


def settle(store: Store, patience: float | None = None) -> None:
    """Show every committed batch, and abort those that have waited longer than `patience` for a verdict."""
    overdue = time.time() - (ABANDONED_SECONDS if patience is None else patience)
    staged: dict[bytes, tuple[float, list[bytes]]] = {}
    for reply in store.ask_all(lambda bucket: ("ZRANGE", bucket.staged, 0, -1, "WITHSCORES")):
        for member, since in zip(reply[::2], reply[1::2], strict=True):
            staged.setdefault(member[:_BATCH_BYTES], (float(since), []))[1].append(member[_BATCH_BYTES:])
    for batch, (since, ids) in staged.items():
        if since <= overdue or store.run({FIRST: [("EXISTS", FIRST.verdict(batch))]})[FIRST][0]:
            _carry_out(store, batch, ids, _decide(store, batch, _ABORTED))


def _decide(store: Store, batch: bytes, verdict: bytes) -> bytes:
    """Return the verdict that stands, which is this one only if there was none."""
    command = ("EVAL", scripts.DECIDE, 1, FIRST.verdict(batch), verdict, VERDICT_SECONDS)
    standing: bytes = store.run({FIRST: [command]}, "replica")[FIRST][0]
    return standing


def _carry_out(store: Store, batch: bytes, ids: list[bytes], verdict: bytes) -> None:
    store.run_on(scripts.SETTLE, ids, (batch, verdict), [[id] for id in ids], "replica or disk")
