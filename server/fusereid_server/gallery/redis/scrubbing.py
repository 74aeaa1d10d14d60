"""Getting erased crops out of Redis's files, which keep them until they are rewritten."""

from typing import Any

from redis import RedisError

from fusereid_server.gallery.redis.layout import FIRST
from fusereid_server.gallery.redis.nodes import unavailable
from fusereid_server.gallery.redis.store import Store

SCRUB_SECONDS = 300
"""A rewrite costs a fork and a copy of the whole shard, so there is at most one this often."""
_TURN = FIRST.prefix + b"scrubbing"


def scrub(store: Store) -> None:
    """Any server may call this at any time: one of them gets the turn."""
    states = store.states()
    erased = sum(int(state.get("erased", 0)) for state in states.values())
    if erased == int(states[FIRST].get("scrubbed", 0)):
        return
    if not store.run({FIRST: [("SET", _TURN, 1, "NX", "EX", SCRUB_SECONDS)]})[FIRST][0]:
        return
    faults = []
    with store.nodes.all() as nodes:
        for node in nodes:
            try:
                settings: Any = node.config_get("appendonly", "save")
                if settings["appendonly"] == "yes":
                    node.bgrewriteaof()
                if settings["save"] or len(nodes) > 1:  # Replication leaves a dump.rdb even where nothing saves.
                    node.bgsave(schedule=True)
            except RedisError as error:
                faults.append(type(error).__name__)
    if faults:
        raise unavailable(
            f"{len(faults)} nodes did not rewrite their files, which still hold erased crops: {faults[0]}"
        )
    store.run({FIRST: [("HSET", FIRST.state, "scrubbed", erased)]})
