"""Score a bundle on queries spoilt as detectors and trackers spoil them. The gallery stays clean.

usage: python benchmarks/spoilt.py DIR [--model BUNDLE] [--queries N]

The spoiling is done with Pillow, and shares no code with training's augmentation.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from fusereid.datasets.folders import find_split
from fusereid.machine.cores import one_blas_thread
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from fusereid.model.imaging import Pixels, Size, keep_top, resize
from fusereid_training.evaluation.scoring import Evaluation

SIZE = 128, 64
"""Crops are spoilt at this size."""


def letterboxed(crops: Pixels, row: int) -> Pixels:
    grey = (0, 114, 255)[row % 3]
    return np.asarray(ImageOps.pad(Image.fromarray(crops[row]), (128, 128), color=(grey,) * 3))


def loose(crops: Pixels, row: int) -> Pixels:
    """30% taller and 40% wider. The data sets hold no surroundings, so they are made from the crop's edge."""
    return np.pad(crops[row], ((19, 19), (13, 13), (0, 0)), "symmetric" if row % 2 else "edge")


def drawn_on(crops: Pixels, row: int) -> Pixels:
    colour = ((0, 255, 0), (255, 0, 0), (0, 90, 255), (255, 220, 0))[row % 4]
    pen = ImageDraw.Draw(image := Image.fromarray(crops[row]))
    pen.rectangle((1, 1, 62, 126), outline=colour, width=3)
    pen.rectangle((1, 1, 50, 13), fill=colour)
    pen.text((3, 1), f"id {row}", fill="white")
    return np.asarray(image)


def covered(crops: Pixels, row: int) -> Pixels:
    """Half of someone else hides a lower corner: 30% of the crop."""
    crop, front = crops[row].copy(), crops[row - len(crops) // 2]
    crop[32:, 38:] = front[:96, 8:34]
    return crop


def dim(crops: Pixels, row: int) -> Pixels:
    light = np.array(((0.6, 0.5, 0.35), (0.4, 0.5, 0.6))[row % 2])
    return (255 * (crops[row] / 255) ** 1.4 * light).astype(np.uint8)


SPOILERS: dict[str, Callable[[Pixels, int], Pixels]] = {
    "clean": lambda crops, row: crops[row],
    "letterboxed": letterboxed,
    "loose": loose,
    "drawn on": drawn_on,
    "top 70%": lambda crops, row: keep_top(crops[row], 0.7),
    "covered": covered,
    "dim": dim,
}


def spoil(name: str, crops: Pixels, size: Size = SIZE) -> Pixels:
    return np.stack([resize(Image.fromarray(SPOILERS[name](crops, row)), size) for row in range(len(crops))])


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--queries", type=int, help="score a random N of them")
    given = parser.parse_args()
    one_blas_thread()
    bundle = Bundle.open(given.model)
    embedder = Embedder.open(bundle)
    evaluation = Evaluation.of(find_split(given.folder), bundle.manifest, embedder)
    rows = np.random.default_rng(0).permutation(len(evaluation.split.queries))[: given.queries]
    crops = np.stack([evaluation.split.queries[row].pixels(SIZE) for row in rows])
    print("| Queries | Global rank-1 / mAP | Re-ranked |\n| --- | --- | --- |")
    for name in SPOILERS:
        features = embedder.embed(spoil(name, crops, bundle.manifest.size)).as_stored()
        scores = replace(evaluation, queries=(features, evaluation.queries[1][rows])).scores()
        cells = (f"{scores[kind]['rank-1']:.1f} / {scores[kind]['mAP']:.1f}" for kind in ("global", "re-ranked"))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
