"""Crops a second of a bundle's int8 and fp32 models, in alternating turns.

usage: python benchmarks/precision.py DIR [BUNDLE]
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

from fusereid.bundle import Bundle
from fusereid.embedder import Embedder
from fusereid.folders import GALLERY, find_crops


def main(folder: Path, model: Path | None = None) -> None:
    bundle = Bundle.open(model)
    pixels = np.stack([crop.pixels(bundle.manifest.size) for crop in find_crops(folder, GALLERY)[-256:]])
    embedders = [Embedder.open(bundle, "cpu", precision) for precision in ("float", "int8")]
    for batch in (1, 16):
        rates = [[], []]
        for _ in range(7):
            for embedder, seen in zip(embedders, rates, strict=True):
                started = time.perf_counter()
                for start in range(0, len(pixels), batch):
                    embedder.embed(pixels[start : start + batch])
                seen.append(len(pixels) / (time.perf_counter() - started))
        slow, fast = map(statistics.median, rates)
        print(f"batch {batch}: fp32 {slow:.0f}, int8 {fast:.0f} crops/s, {fast / slow:.2f} times")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
