"""Score a model over HTTP: upload a data set's gallery, send its queries, and apply the Market protocol.

usage: python benchmarks/accuracy.py DIR [BUNDLE]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from fusereid.folders import find_split
from fusereid.ranking import MAX_TOP_K
from fusereid_training.metrics import Labels, score
from harness import Server, post


def main(folder: Path, model: str = "") -> None:
    split = find_split(folder)
    labels = Labels.of(split.queries + split.gallery)
    with tempfile.TemporaryDirectory() as scratch, Server(Path(scratch), model=model) as server:
        started = time.perf_counter()
        for start in range(0, len(split.gallery), 64):
            crops = split.gallery[start : start + 64]
            fields = {"camera_id": [crop.camera for crop in crops], "id": list(range(start, start + len(crops)))}
            post(server.http, "/gallery", *(crop.read() for crop in crops), **fields).raise_for_status()
        print(server.http.get("/healthz").json(), f"{len(split.gallery) / (time.perf_counter() - started):.0f} crops/s")
        replies = (post(server.http, "/query", crop.read(), top_k=MAX_TOP_K) for crop in split.queries)
        rankings = (np.array([int(match["id"]) for match in reply.json()["results"]]) for reply in replies)
        print(score(rankings, labels[: len(split.queries)], labels[len(split.queries) :]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
