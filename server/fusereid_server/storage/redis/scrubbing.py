"""Getting erased crops out of Redis's files, which keep them until they are rewritten."""

import time
from typing import Any

from redis import Redis, RedisError

from fusereid_server.faults import Unavailable
from fusereid_server.storage.redis.buckets import Buckets
from fusereid_server.storage.redis.layout import FIRST
from fusereid_server.storage.redis.needs import rewrites

SHORTEST_PAUSE, LONGEST_PAUSE, PAUSE_PER_GIGABYTE = 2, 300, 100
"""A rewrite costs a fork and a copy of the whole shard, so the seconds between two grow with its size."""
_TURN = FIRST.prefix + b"scrubbing"


def scrub(buckets: Buckets, patience: float = 0) -> None:
    """Any server may call this at any time: one of them gets the turn.

    One that is stopping has `patience`: it takes no turns, and waits that long for a rewrite that began too early.
    """
    erased = sum(int(count or 0) for count in buckets.ask_all(lambda bucket: ("HGET", bucket.state, "erased")))
    if erased == int(buckets.ask_first("HGET", FIRST.state, "scrubbed") or 0):
        return
    if not (patience or buckets.ask_first("SET", _TURN, 1, "NX", "EX", SHORTEST_PAUSE)):
        return
    buckets.run({bucket: [] for bucket in buckets.all}, "replica")
    deadline, faults, size = time.monotonic() + patience, [], 0
    with buckets.nodes.all() as nodes:
        for node in nodes:
            try:
                size = max(size, _rewrite(node, deadline))
            except RedisError as error:
                faults.append(error)
    pause = min(LONGEST_PAUSE, SHORTEST_PAUSE + PAUSE_PER_GIGABYTE * size // 10**9)
    buckets.ask_first("SET", _TURN, 1, "EX", pause)
    if faults:
        raise Unavailable(f"{len(faults)} nodes have yet to rewrite their files, which hold erased crops: {faults[0]}")
    buckets.ask_first("HSET", FIRST.state, "scrubbed", erased)


def _rewrite(node: Redis, deadline: float) -> int:
    """Return the node's size. A second rewrite waits in Redis for the first, whether or not this server lives."""
    while True:
        about: Any = node.info()
        if not (about["aof_rewrite_in_progress"] or about["rdb_bgsave_in_progress"]) or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    for command in rewrites(node):
        node.execute_command(command, *["SCHEDULE"] * (command == "BGSAVE"))
    return int(about["used_memory"])
