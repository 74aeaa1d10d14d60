"""Time and peak memory of one round of adaptation's clustering: the clusters, and the centres that are trained towards.

usage: python benchmarks/clustering.py CROPS

The features are made: 17 crops a person over 6 cameras, of the sizes that the shipped network gives.
"""

import resource
import sys
import time

import numpy as np
import torch

from fusereid.model.bundle import Bundle
from fusereid.model.features import unit
from fusereid_training.export.weights import load_network
from fusereid_training.loop.precision import prepare_torch
from fusereid_training.recipe import load_recipe
from fusereid_training.tasks.adaptation.self_training import SelfTraining


def main(count: int) -> None:
    prepare_torch(0)
    source = np.random.default_rng(0)
    people, cameras = source.integers(count // 17, size=count), source.integers(6, size=count)
    looks, light, noise = (source.standard_normal((rows, 128), np.float32) for rows in (count // 17, 6, count))
    descriptors = torch.from_numpy(unit(looks[people] + light[cameras] + noise) @ unit(source.normal(size=(128, 1536))))
    no_pixels = np.empty((count, 0, 0, 3), np.uint8)
    task = SelfTraining(load_network(Bundle.open()), no_pixels, cameras, load_recipe("adapt"))
    task.described = descriptors, descriptors.view(count, 6, 256).clone()
    started = time.perf_counter()
    task._start_round(0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{count:,} crops: {time.perf_counter() - started:.1f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main(int(sys.argv[1]))
