"""Getting erased crops out of Redis's files, which keep them until they are rewritten.

The first bucket counts the erasures that a rewrite has been `asked` for, and those that are known to be `scrubbed`.
"""

import time
from typing import Any

from redis import Redis, RedisError

from fusereid_server.faults import Unavailable
from fusereid_server.storage.redis.buckets import Buckets
from fusereid_server.storage.redis.layout import FIRST
from fusereid_server.storage.redis.needs import rewrites
from fusereid_server.storage.redis.scripts import even_when_full

SHORTEST_PAUSE, LONGEST_PAUSE, PAUSE_PER_GIGABYTE = 2, 300, 100
"""A rewrite costs a fork and a copy of the whole shard, so the seconds between two grow with its size."""
_TURN = FIRST.prefix + b"scrubbing"


def scrub(buckets: Buckets, patience: float = 0) -> None:
    """Any server may call this at any time: one of them gets the turn.

    One that is stopping has `patience`: it takes no turns, and waits that long for a rewrite that began too early.
    """

    def write(*command: object) -> Any:
        return buckets.ask_first(*even_when_full(*command))

    erased = sum(int(count or 0) for count in buckets.ask_all(lambda bucket: ("HGET", bucket.state, "erased")))
    asked, scrubbed = (int(count or 0) for count in buckets.ask_first("HMGET", FIRST.state, "asked", "scrubbed"))
    if erased == scrubbed or not (patience or write("SET", _TURN, 1, "NX", "EX", SHORTEST_PAUSE)):
        return
    buckets.run({bucket: [] for bucket in buckets.all}, "replica")
    deadline, faults, size, done = time.monotonic() + patience, [], 0, asked == erased
    with buckets.nodes.all() as nodes:
        for node in nodes:
            try:
                about = _when_idle(node, deadline if asked != erased else 0)
                failed = "err" in (about["aof_last_bgrewrite_status"], about["rdb_last_bgsave_status"])
                if asked != erased or (failed and not _busy(about)):
                    size = max(size, about["used_memory"])
                    for command in rewrites(node):  # The second waits in Redis for the first.
                        node.execute_command(command, *["SCHEDULE"] * (command == "BGSAVE"))
                done = done and not (failed or _busy(about))
            except RedisError as error:
                faults.append(error)
    write("SET", _TURN, 1, "EX", min(LONGEST_PAUSE, SHORTEST_PAUSE + PAUSE_PER_GIGABYTE * size // 10**9))
    if faults:
        raise Unavailable(f"{len(faults)} nodes have yet to rewrite their files, which hold erased crops: {faults[0]}")
    write("HSET", FIRST.state, "scrubbed" if done else "asked", erased)


def _busy(about: dict[str, Any]) -> bool:
    return any(about[name] for name in ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress"))


def _when_idle(node: Redis, deadline: float) -> Any:
    while True:
        about: Any = node.info()
        if not _busy(about) or time.monotonic() > deadline:
            return about
        time.sleep(0.1)
