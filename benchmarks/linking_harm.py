"""Whether linking harms the ranking where times mislead, or where the gallery is small.

usage: python benchmarks/linking_harm.py DIR [--model BUNDLE] [--queries N]

It runs the server's ranking over features in memory, as `fusereid evaluate` does. Figures are mAP.
"""

import argparse
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np

from fusereid.datasets.folders import Split, find_split
from fusereid.machine.cores import one_blas_thread
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from fusereid_training.evaluation.scoring import DEFAULT, Evaluation

DRAWS = 10


def cut(whole: Evaluation, asked: np.ndarray, stored: np.ndarray) -> Evaluation:
    asked = asked[whole.queries[1][asked].matchable(whole.gallery[1][stored])]
    split = Split([whole.split.queries[row] for row in asked], [whole.split.gallery[row] for row in stored])
    queries, gallery = (
        tuple(each[rows] for each in pair) for pair, rows in ((whole.queries, asked), (whole.gallery, stored))
    )
    return replace(whole, split=split, queries=queries, gallery=gallery)


def misleading_times(whole: Evaluation) -> None:
    source, (queries, gallery) = np.random.default_rng(0), vars(whole.split).values()
    own, times = [crop.time for crop in queries], [crop.time for crop in gallery]
    later = {
        key: timedelta(days=int(source.integers(2))) for key in sorted({(c.person or "", c.camera) for c in gallery})
    }
    cases = {
        "no times": ([None] * len(own), [None] * len(times)),
        "meaningless times": (source.permutation(own), source.permutation(times)),
        "half of the sightings on another day": (own, [c.time + later[c.person or "", c.camera] for c in gallery]),
        "a query time from another visit": (source.permutation(own), times),
    }
    for name, given in cases.items():
        pairs = zip((queries, gallery), given, strict=True)
        split = Split(*([replace(c, time=time) for c, time in zip(*pair, strict=True)] for pair in pairs))
        scores = whole.scores(replace(whole, split=split).served())
        print(f"{name}: " + "; ".join(f"{kind} {each['mAP']:.1f}" for kind, each in scores.items()), flush=True)


def small_galleries(whole: Evaluation) -> None:
    source, everyone = np.random.default_rng(0), np.arange(len(whole.split.queries))
    for size in (20, 100, 300):
        draws = (cut(whole, everyone, source.permutation(len(whole.split.gallery))[:size]) for _ in range(DRAWS))
        scores = [each.scores(each.placings() | each.served()) for each in draws if each.split.queries]
        alone, default = (np.mean([each[name]["mAP"] for each in scores]) for name in ("re-ranked", DEFAULT))
        print(f"{size} crops: the model alone {alone:.1f}; default {default:.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--queries", type=int, default=1000)
    options = parser.parse_args()
    one_blas_thread()
    bundle = Bundle.open(options.model)
    evaluation = Evaluation.of(find_split(options.folder), bundle.manifest, Embedder.open(bundle))
    evaluation = cut(
        evaluation,
        np.arange(len(evaluation.split.queries))[: options.queries],
        np.arange(len(evaluation.split.gallery)),
    )
    if evaluation.split.gallery[0].time:
        misleading_times(evaluation)
    small_galleries(evaluation)
