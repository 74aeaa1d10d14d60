"""What linking costs: at full-rate ingest, and in a large gallery.

usage: python benchmarks/linking_speed.py MARKET_DIR [WORK CROPS]

Without WORK and CROPS, it times ingest with linking off and on.
Market's gallery arrives shuffled, which is the hardest order: every round touches the whole site.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fusereid.datasets.crop import Crop
from fusereid.datasets.folders import find_split
from fusereid_client import Client
from galleries import made_gallery
from harness import Server, wait_for_links
from load import Load, apply


def ingest(server: Server, crops: list[Crop], watch: bool) -> tuple[float, float]:
    """Crops a second, and the longest that a crop which was watched waited for its identity."""
    batches = [(batch := crops[start : start + 64], [c.read() for c in batch]) for start in range(0, len(crops), 64)]
    with Client(server.url) as client, ThreadPoolExecutor(3) as pool, ThreadPoolExecutor(4) as watchers:

        def wait(crop_id: str, stored: float) -> float:
            while client.get(crop_id).identity_id is None:
                time.sleep(0.2)
            return time.perf_counter() - stored

        def send(number: int) -> object:
            batch, images = batches[number]
            record = client.add(images, [c.camera for c in batch], captured_at=[c.time for c in batch])[0]
            return watch and number % 25 == 24 and watchers.submit(wait, record.id, time.perf_counter())

        started = time.perf_counter()
        waits = list(filter(None, pool.map(send, range(len(batches)))))
        return len(crops) / (time.perf_counter() - started), max((each.result() for each in waits), default=0)


def shuffled(market: Path) -> list[Crop]:
    crops = find_split(market).gallery
    return [crops[row] for row in np.random.default_rng(0).permutation(len(crops))]


def ingest_cost(market: Path) -> None:
    crops = shuffled(market)
    for linking in (False, True) * 2:
        with tempfile.TemporaryDirectory() as folder, Server(folder, linking=linking) as server:
            rate, waited = ingest(server, crops, linking)
            print(f"linking {linking}: {rate:.0f} crops/s, an identity within {waited:.1f} s", flush=True)


def large_gallery(market: Path, work: Path, size: int) -> None:
    with Server(folder := made_gallery(market, work, size)) as server:
        print(f"{size:,} crops were linked in {wait_for_links(server.http):.0f} s", flush=True)
    with Server(folder) as server:
        print(f"restart {server.start_seconds:.1f} s, and caught up {wait_for_links(server.http):.1f} s later")
        print(server.http.get("/stats").json()["learnt"] | {"routes": "…"})
        asked = [crop.read() for crop in find_split(market).queries[::11]]
        for fields in ({}, {}, {"group_by": "identity"}, {"rerank": False}):
            (timing,) = apply(server.url, 2, Load.of("/query", asked, **fields))
            print(f"query {fields}: p50 {timing.p50:.1f} ms, p99 {timing.p99:.1f} ms")
        listing = server.http.get("/identities")
        journey = server.http.get(f"/identities/{listing.json()['items'][0]['id']}")
        print(
            "listing {:.0f} ms, a journey {:.0f} ms".format(
                *(1000 * r.elapsed.total_seconds() for r in (listing, journey))
            )
        )
        more = [Crop(crop.path, "new", time=crop.time) for crop in shuffled(market)[:4800]]
        rate, waited = ingest(server, more, watch=True)
        print(f"ingest {rate:.0f} crops/s, an identity within {waited:.1f} s; heap {server.memory():.0f} MB")
        server.http.delete("/gallery", params={"cameras": "new"}).raise_for_status()
        print(f"disk {sum(path.stat().st_size for path in folder.iterdir()) / 1e6:.0f} MB")


if __name__ == "__main__":
    if sys.argv[2:]:
        large_gallery(*map(Path, sys.argv[1:3]), int(sys.argv[3]))
    else:
        ingest_cost(Path(sys.argv[1]))
