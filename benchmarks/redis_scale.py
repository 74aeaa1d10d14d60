"""A large gallery moved into one Redis node: bytes a crop, the cost of a query, and agreement with the folder.

usage: python benchmarks/redis_scale.py MARKET_DIR WORK CROPS
"""

import sys
import time
from pathlib import Path

import numpy as np

from fusereid.datasets.folders import find_split
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from fusereid_server.gallery.migrating import migrate
from fusereid_server.gallery.records import crop_of
from galleries import FILTERS, made_gallery, opened, search
from redis_nodes import Node


def main(market: Path, work: Path, size: int) -> None:
    folder, bundle = made_gallery(market, work, size), Bundle.open()
    manifest = bundle.manifest
    queries = Embedder.open(bundle).embed(find_split(market).queries[::16], lambda crop: crop.pixels(manifest.size))
    with Node() as node:

        def spent() -> float:
            return sum(node.client.info()[f"used_cpu_{kind}"] for kind in ("sys", "user"))

        started = time.perf_counter()
        migrate(str(folder), node.url)
        print(f"moved {size / (time.perf_counter() - started):.0f} crops/s, {1000 * spent() / size:.2f} ms of CPU each")
        with opened(folder, exact_up_to=size) as exact, opened(node.url) as gallery:
            used = node.client.info()["used_memory"] / size
            print(f"{used:.0f} bytes a crop, of which the image is {len(crop_of(gallery.store, '0')[1].image)}")
            # The two draw different samples, and this compares their searches.
            gallery.searcher().site = exact.searcher().site
            gallery.store.census()  # Its own `site` would count the crops. Uncounted, a gallery is read whole.
            for share, wanted in ({"100%": {}} | FILTERS).items():
                before, rows = spent(), range(len(queries))
                found = [search(gallery, queries[r : r + 1], **wanted) for r in rows]
                cost = 1000 * (spent() - before) / len(queries)
                kept = [each in found[r] for r in rows for each in search(exact, queries[r : r + 1], **wanted)]
                print(
                    f"in {share} of it: {cost:.1f} ms of Redis's CPU a query, {np.mean(kept):.1%} of the exact top 10"
                )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]), int(sys.argv[3]))
