"""A large gallery moved into one Redis node: bytes a crop, the cost of a query, and agreement with the folder.

usage: python benchmarks/redis_scale.py MARKET_DIR WORK CROPS
"""

import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from fusereid.datasets.folders import find_split
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from fusereid.schemas import QueryOptions
from fusereid_server.gallery.embedded.gallery import EmbeddedGallery
from fusereid_server.gallery.migration import migrate
from fusereid_server.gallery.redis.gallery import RedisGallery
from galleries import made_gallery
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
        exact = EmbeddedGallery(folder, manifest, exact_up_to=size)
        with closing(exact), closing(RedisGallery(node.url, manifest)) as gallery:
            used = node.client.info()["used_memory"] / size
            print(f"{used:.0f} bytes a crop, of which the image is {len(gallery.get('0').image)}")
            gallery.site = exact.site  # The two draw different samples, and this compares their searches.
            for share in (0, 1, 50):
                options = QueryOptions(cameras=[f"c{number}" for number in range(share)])
                before, rows = spent(), range(len(queries))
                found = [[match.id for match in gallery.query(queries[r : r + 1], options)] for r in rows]
                cost = 1000 * (spent() - before) / len(queries)
                kept = [match.id in found[r] for r in rows for match in exact.query(queries[r : r + 1], options)]
                name = f"a filter to {share / 10}%" if share else "no filter"
                print(f"{name}: {cost:.1f} ms of Redis's CPU a query, {np.mean(kept):.1%} of the exact top 10")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]), int(sys.argv[3]))
