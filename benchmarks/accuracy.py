"""Score a model over HTTP: upload a data set's gallery, send its queries, and apply the Market protocol.

usage: python benchmarks/accuracy.py DIR [--model BUNDLE] [--queries N] [--no-times] [--no-linking] [--cluster]

The crops arrive shuffled, with their cameras and times and no labels. `--cluster` keeps them on a six-node Redis
Cluster, and also checks narrow filters.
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
from fusereid_training.evaluation.serving import linking_figures
from harness import Server, all_records, post, wait_for_links
from redis_nodes import Cluster


def narrow_recall(server: Server, queries: list[Crop], records: list[dict]) -> float:
    """Within some 16 crops' span of time. The exact order comes from `/compare`, which uses no index."""
    kept, times = [], sorted(record["captured_at"] for record in records)
    for place, crop in enumerate(queries[:40]):
        span = {"since": times[place * len(times) // 41], "until": times[place * len(times) // 41 + 15]}
        images = {
            r["id"]: server.http.get(f"/gallery/{r['id']}/image").content for r in all_records(server.http, **span)
        }
        exact = sorted(
            images, key=lambda n: post(server.http, "/compare", crop.read(), images[n]).json()["global_distance"]
        )
        found = post(server.http, "/query", crop.read(), rerank=False, **span).json()["results"]
        kept += np.isin(exact[:10], [match["id"] for match in found]).tolist()
    return float(np.mean(kept))


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="")
    parser.add_argument("--queries", type=int, help="ask a random N of them")
    for flag in ("--no-times", "--no-linking", "--cluster"):
        parser.add_argument(flag, action="store_true")
    given, source = parser.parse_args(), np.random.default_rng(0)
    split = find_split(given.folder)
    gallery, queries = (
        [crops[row] for row in source.permutation(len(crops))] for crops in (split.gallery, split.queries)
    )
    labels = Labels.of(gallery + (queries := queries[: given.queries]))
    stored, asked = labels[: len(gallery)], labels[len(gallery) :]
    timed = not given.no_times and gallery[0].time is not None
    with ExitStack() as stack:
        place = stack.enter_context(Cluster() if given.cluster else tempfile.TemporaryDirectory())
        settings = {"model": given.model, "linking": not given.no_linking}
        server = stack.enter_context(Server(place.url if given.cluster else place, **settings))
        started = time.perf_counter()
        with Client(server.url) as client:
            paths, cameras, times = zip(*((crop.path, crop.camera, crop.time) for crop in gallery), strict=True)
            client.add(paths, cameras, id=range(len(paths)), captured_at=times if timed else None)
        rate = len(paths) / (time.perf_counter() - started)
        print(f"{rate:.0f} crops/s; linked {wait_for_links(server.http):.1f} s later")
        records = all_records(server.http, links=True)
        if not given.no_linking:
            links = (np.array([int(record[name]) for record in records]) for name in ("sighting_id", "identity_id"))
            print(linking_figures(stored, *links, server.http.get("/identities").json()["total"]))

        def ranking(crop: Crop, with_time: bool) -> np.ndarray:
            seen = {"camera_id": crop.camera, "captured_at": crop.time.isoformat()} if with_time else {}
            reply = post(server.http, "/query", crop.read(), top_k=MAX_TOP_K, **seen).raise_for_status()
            return np.array([int(match["id"]) for match in reply.json()["results"]])

        with ThreadPoolExecutor(2) as pool:
            for with_time in (False, True)[: 1 + (timed and not given.no_linking)]:
                scores = score(pool.map(ranking, queries, [with_time] * len(queries)), asked, stored)
                print("with the query's camera and time:" if with_time else "a bare picture:", scores, flush=True)
        if given.cluster:
            print(f"a filter to 0.1% keeps {narrow_recall(server, queries, records):.1%} of the exact top 10")


if __name__ == "__main__":
    main()
