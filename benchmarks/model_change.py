"""Change a gallery's model while clients upload, label, erase and query, with `kill -9` at random moments.

usage: python benchmarks/model_change.py MARKET_DIR WORK CROPS BUNDLE [--cluster] [--kills N]

It works on a copy of the large gallery: in a folder under one server, or on a six-node Redis Cluster under two.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np

from crashes import Ledger, check
from fusereid.model.bundle import Bundle
from harness import Server, wait_for_links

PAUSE = 0.2
"""The mean seconds between one client's requests. With none, the clients would leave the command no core."""


class Result(NamedTuple):
    counts: Counter
    models: set[str]
    """Those that answered queries."""
    milliseconds: dict[str, float]
    """Of queries."""


def run(
    location: str, bundles: list[Path], clients: int = 8, kills: int = 0, servers: int = 1, kill_within: float = 2
) -> Result:
    """Move to each bundle in turn. Every other kill takes a server too; no other request may fail."""
    source, done, killed = random.Random(0), threading.Event(), set()
    # Only by the global distance is a crop sure to be its own best match, under any model.
    ledgers = [Ledger(worker, query_options={"rerank": False}) for worker in range(clients)]
    with ExitStack() as stack:
        running = [stack.enter_context(Server(location)) for _ in range(servers)]
        wait_for_links(running[0].http)
        others = running[0].http.get("/healthz").json()["count"]

        def work(ledger: Ledger) -> None:
            choices = random.Random(ledger.worker)
            while not done.is_set():
                server = running[ledger.worker % servers]
                try:
                    with server.client() as http:
                        while not done.wait(choices.uniform(0, 2 * PAUSE)):
                            ledger.step(http, choices)
                except httpx.TransportError:
                    assert server in killed
                    ledger.erases_whole = False
                    time.sleep(0.5)

        with ThreadPoolExecutor(clients) as pool:
            jobs = [pool.submit(work, ledger) for ledger in ledgers]
            try:
                for bundle in bundles:
                    command = [sys.executable, "-m", "fusereid", "reembed", "--gallery", location, "--model", bundle]
                    for kill in range(kills):
                        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as moving:
                            time.sleep(source.uniform(0.3, kill_within))
                            moving.kill()
                        if kill % 2:
                            killed.add(running[0])
                            running[0].process.kill()
                            running[0].process.wait()
                            running[0] = stack.enter_context(Server(location))
                    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
                    wanted, deadline = Bundle.open(bundle).manifest.fingerprint, time.monotonic() + 30
                    while not all(ledger.answers and ledger.answers[-1][0] == wanted for ledger in ledgers):
                        assert time.monotonic() < deadline, "the servers did not change over"
                        time.sleep(0.1)
            finally:
                done.set()
                for job in jobs:
                    job.result()
        for server in running:
            own = len(check(server, ledgers, cameras="c"))
            assert server.http.get("/healthz").json()["count"] == others + own
    models, seconds = zip(*(answer for ledger in ledgers for answer in ledger.answers), strict=True)
    times = dict(
        zip(("p50", "p99", "most"), (1000 * np.percentile(seconds, (50, 99, 100))).round().tolist(), strict=True)
    )
    return Result(sum((ledger.counts for ledger in ledgers), Counter()), set(models), times)


def main() -> None:
    from fusereid_server.gallery.migrating import migrate
    from galleries import made_gallery
    from redis_nodes import Cluster

    parser = argparse.ArgumentParser()
    for name, kind in (("market", Path), ("work", Path), ("crops", int), ("bundle", Path)):
        parser.add_argument(name, type=kind)
    parser.add_argument("--cluster", action="store_true")
    parser.add_argument("--kills", type=int, default=0)
    options = parser.parse_args()
    folder = made_gallery(options.market, options.work, options.crops)
    with ExitStack() as stack:
        if options.cluster:
            migrate(str(folder), location := stack.enter_context(Cluster()).url)
        else:
            location = shutil.copytree(folder, stack.enter_context(tempfile.TemporaryDirectory()), dirs_exist_ok=True)
        started = time.monotonic()
        result = run(location, [options.bundle], kills=options.kills, servers=1 + options.cluster, kill_within=20)
    print(f"No failed request, nothing lost, nothing back, in {time.monotonic() - started:.0f} s: {result}")


if __name__ == "__main__":
    main()
