"""Short runs of equal steps that compare the network with and without its ideas, or any other settings.

usage: python benchmarks/pilots.py MARKET CUHK03 [--steps N] [--seed N] [ROW ...]

A row is changes to the default recipe in TOML, such as 'loss.whole = 0'. Without any, it compares refined pooling and
fusion with their absence. Each trains at 128×64 on 250 people of Market's training split. It scores 200 others, and
200 people of CUHK03's training split with each camera's mean subtracted. No test split is read.
"""

import argparse
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fusereid.datasets.crop import Crop
from fusereid.datasets.folders import find_crops
from fusereid.model.imaging import Pixels
from fusereid.search.alignment import aligned_distance, chord
from fusereid_training.data.pixels import load_pixels
from fusereid_training.evaluation.metrics import Labels, score
from fusereid_training.export.compaction import fit_compaction
from fusereid_training.loop.checkpoint import Checkpoints
from fusereid_training.loop.clock import Clock
from fusereid_training.loop.precision import prepare_torch
from fusereid_training.loop.trainer import fit
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import Recipe
from fusereid_training.tasks.inference import describe_crops
from fusereid_training.tasks.supervised import Supervised
from spoilt import SIZE, SPOILERS, spoil

ROWS = [
    "",
    "network.refined_parts = false",
    "network.fusion = false",
    "network = {fusion = false, global_branch = false}",
]
# A run this short wants its rate to fall all the way.
SHORT = {
    "network": {"height": SIZE[0], "width": SIZE[1], "detail": None},
    "schedule": {"learning_rate": 7e-4, "decay": 1},
}
ALIGNED_WEIGHT, SPOILT_QUERIES = 4, 300
Crops = tuple[Pixels, Labels]


def choose(market: Path, cuhk03: Path) -> list[Crops]:
    """The crops to train on, those held out, and those of unseen cameras."""
    source = np.random.default_rng(0)
    sets = [find_crops(folder) for folder in (market, cuhk03)]
    seen, unseen = (source.permutation(sorted({crop.person for crop in crops})) for crops in sets)

    def take(crops: list[Crop], people: np.ndarray, most: int) -> Crops:
        left, kept = dict.fromkeys(people, most), []
        for crop in (crops[row] for row in source.permutation(len(crops))):
            if left.get(crop.person):
                left[crop.person] -= 1
                kept.append(crop)
        return load_pixels(kept, SIZE), Labels.of(kept)

    return [take(sets[0], seen[:250], len(sets[0])), take(sets[0], seen[-200:], 10), take(sets[1], unseen[:200], 6)]


def trained(recipe: Recipe, crops: Crops) -> FusedNetwork:
    device = prepare_torch(recipe.seed)
    task = Supervised(FusedNetwork(recipe.network, pretrained=True), *crops, recipe).to(device)
    with tempfile.TemporaryDirectory() as work:
        fit(task, recipe.schedule, len(crops[0]), Clock(None), Checkpoints(Path(work, "out"), recipe))
    return task.network


def scored(network: FusedNetwork, taught: Crops, held_out: Crops, unseen: Crops) -> list[str]:
    rows = np.flatnonzero(taught[1].people < 130)[:1000]
    descriptors, parts = describe_crops(network, taught[0][rows])
    people = taught[1].people[rows]
    layers = fit_compaction(descriptors[:, None], people, 256), fit_compaction(parts, people, 128)

    def embed(pixels: Pixels) -> list[Tensor]:
        pairs = zip(layers, describe_crops(network, pixels), strict=True)
        return [normalize(layer(each), dim=-1) for layer, each in pairs]

    def cell(queries: list[Tensor], asked: Labels, gallery: list[Tensor], labels: Labels, weight: float) -> str:
        aligned = aligned_distance(torch.einsum("ipd,jqd->ijpq", queries[1], gallery[1]), torch) if weight else 0
        found = score((chord(queries[0] @ gallery[0].T, torch) + weight * aligned).argsort(1).numpy(), asked, labels)
        return f"{found['rank-1']:.1f} / {found['mAP']:.1f}"

    (pixels, labels), gallery = held_out, embed(held_out[0])
    cells = [cell(gallery, labels, gallery, labels, weight) for weight in (0, ALIGNED_WEIGHT)]
    rows = labels.matchable(labels)[:SPOILT_QUERIES]
    for name in SPOILERS:
        cells.append(cell(embed(spoil(name, pixels[rows])), labels[rows], gallery, labels, ALIGNED_WEIGHT))
    far, labels = embed(unseen[0])[0], unseen[1]
    for camera in np.unique(labels.cameras):
        far[labels.cameras == camera] -= far[labels.cameras == camera].mean(0)
    centred = [normalize(far, dim=-1)]
    return [*cells, cell(centred, labels, centred, labels, 0)]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("market", "cuhk03"):
        parser.add_argument(name, type=Path)
    parser.add_argument("rows", nargs="*", default=ROWS)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_intermixed_args()
    sets, short = choose(given.market, given.cuhk03), Recipe(seed=given.seed).changed(SHORT)
    short = short.changed({"schedule": {"epochs": given.steps * short.schedule.batch / len(sets[0][0])}})
    columns = ["Rank-1 / mAP", "Held out", "re-ranked", *SPOILERS, "Unseen"]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    for row in given.rows:
        cells = scored(trained(short.changed(tomllib.loads(row)), sets[0]), *sets)
        print(f"| {row or 'default'} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
