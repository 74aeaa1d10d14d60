"""Two servers on a six-node Redis Cluster, under mixed load, while a primary is killed and a shard is added.

usage: python benchmarks/failover.py [KILLS]
"""

import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import httpx

from crashes import Ledger, check
from fusereid.datasets.drawn import drawn_jpeg
from fusereid_server.storage.redis.batches import ABANDONED_SECONDS
from harness import Server, post
from redis_nodes import Cluster, wait_until


def under_load(servers: list[Server], ledgers: list[Ledger], event: Callable[[], None]) -> None:
    done = threading.Event()

    def work(ledger: Ledger) -> None:
        source = random.Random(f"{ledger.worker} {ledger.counts}")
        with servers[ledger.worker % len(servers)].client() as http:
            while not done.is_set():
                try:
                    ledger.step(http, source)
                except httpx.HTTPStatusError as error:
                    if error.response.status_code != 503:
                        raise
                    ledger.counts["503"] += 1
                    time.sleep(0.1)

    with ThreadPoolExecutor(len(ledgers)) as pool:
        jobs = [pool.submit(work, ledger) for ledger in ledgers]
        try:
            time.sleep(1)
            event()
            time.sleep(1)
        finally:
            done.set()
        for job in jobs:
            job.result()


def in_service(server: Server) -> bool:
    """A batch this large touches every shard."""
    crops = [drawn_jpeg(0, 0)] * 48
    replies = (
        lambda: post(server.http, "/query", crops[0]),
        lambda: post(server.http, "/gallery", *crops, camera_id="probe"),
        lambda: server.http.delete("/gallery", params={"cameras": "probe"}),
    )
    return all(reply().is_success for reply in replies)


def run(cluster: Cluster, kills: int) -> tuple[Counter, list[float]]:
    """The counts of what was done, and the seconds from each kill until both servers did everything again."""
    ledgers, outages = [Ledger(worker, erases_whole=False) for worker in range(4)], []

    def kill_a_primary() -> None:
        (victim := cluster.primaries()[len(outages) % 3]).kill()
        killed = time.monotonic()
        assert post(servers[0].http, "/query", drawn_jpeg(0, 0)).status_code == 503
        wait_until(lambda: all(map(in_service, servers)))
        outages.append(round(time.monotonic() - killed, 1))
        victim.start()
        cluster.settle()

    def add_a_shard() -> None:
        primary = cluster.add_shard()
        cluster.settle()
        cluster.reshard(cluster.primaries()[0], primary)
        assert primary.client.dbsize() > 0

    with Server(cluster.url) as first, Server(cluster.url) as second:
        servers = [first, second]
        for event in [kill_a_primary] * kills + [add_a_shard]:
            under_load(servers, ledgers, event)
            # A batch that was cut off is completed or dropped by the servers' upkeep.
            wait_until(lambda: not any(n.client.keys("*:staged") for n in cluster.primaries()), 3 * ABANDONED_SECONDS)
            for server in servers:
                check(server, ledgers, cameras="c")
    return sum((ledger.counts for ledger in ledgers), Counter()), outages


if __name__ == "__main__":
    with Cluster() as nodes:
        counts, seconds = run(nodes, int(sys.argv[1]) if sys.argv[1:] else 5)
    print("nothing lost, nothing back:", dict(counts), "seconds out of service:", seconds)
