"""Score a model over HTTP: upload a data set's gallery, send its queries, and apply the Market protocol.

usage: python benchmarks/accuracy.py DIR [--model BUNDLE] [--cluster]

`--cluster` keeps the gallery on a six-node Redis Cluster, and also checks filters that match 0.1% of it.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from fusereid.datasets.crop import Crop
from fusereid.datasets.folders import find_split
from fusereid.schemas import MAX_TOP_K
from fusereid_client import Client
from fusereid_training.evaluation.metrics import Labels, score
from harness import Server, post
from redis_nodes import Cluster


def narrow_recall(server: Server, queries: list[Crop], count: int) -> float:
    """Crop n has the track n modulo 1,000. The exact order in a track comes from `/compare`, which uses no index."""
    kept = []
    for track, crop in enumerate(queries[:: len(queries) // 40]):
        images = {str(n): server.http.get(f"/gallery/{n}/image").content for n in range(track, count, 1000)}
        exact = sorted(images, key=lambda n: post(server.http, "/compare", crop.read(), images[n]).json()["distance"])
        found = post(server.http, "/query", crop.read(), track_id=track).json()["results"]
        kept += np.isin(exact[:10], [match["id"] for match in found]).tolist()
    return float(np.mean(kept))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="")
    parser.add_argument("--cluster", action="store_true")
    given = parser.parse_args()
    split = find_split(given.folder)
    labels = Labels.of(split.queries + split.gallery)
    with ExitStack() as stack:
        place = stack.enter_context(Cluster() if given.cluster else tempfile.TemporaryDirectory())
        server = stack.enter_context(Server(place.url if given.cluster else place, model=given.model))
        started, ids = time.perf_counter(), np.arange(len(split.gallery))
        with Client(server.url) as client:
            paths, cameras = zip(*((crop.path, crop.camera) for crop in split.gallery), strict=True)
            client.add(paths, cameras, id=ids, track_id=ids % 1000)
        print(server.http.get("/healthz").json(), f"{len(ids) / (time.perf_counter() - started):.0f} crops/s")

        def ranking(crop: Crop) -> np.ndarray:
            reply = post(server.http, "/query", crop.read(), top_k=MAX_TOP_K).raise_for_status()
            return np.array([int(match["id"]) for match in reply.json()["results"]])

        with ThreadPoolExecutor(2) as pool:
            print(score(pool.map(ranking, split.queries), labels[: len(split.queries)], labels[len(split.queries) :]))
        if given.cluster:
            print(f"a filter to 0.1% keeps {narrow_recall(server, split.queries, len(ids)):.1%} of the exact top 10")


if __name__ == "__main__":
    main()
