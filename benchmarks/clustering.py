"""Time and peak memory of one clustering, on made descriptors: 17 crops a person over 6 cameras, 1,536-d.

usage: python benchmarks/clustering.py CROPS
"""

import resource
import sys
import time

import numpy as np

from fusereid.features import unit
from fusereid_training.adaptation.clustering import find_people


def main(count: int) -> None:
    source = np.random.default_rng(0)
    people, cameras = source.integers(count // 17, size=count), source.integers(6, size=count)
    looks, light, noise = (source.standard_normal((rows, 128), np.float32) for rows in (count // 17, 6, count))
    descriptors = unit(looks[people] + light[cameras] + noise) @ unit(source.normal(size=(128, 1536)))
    started = time.perf_counter()
    signs = find_people(descriptors, cameras, np.arange(count)).signs
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{count:,} crops: {time.perf_counter() - started:.1f} s, peak {peak:.2f} GB, {signs}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
