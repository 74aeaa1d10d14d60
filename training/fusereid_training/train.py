"""`fusereid train`, from folders to a bundle."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fusereid.console import console
from fusereid.crop import Crop
from fusereid.errors import FusereidError
from fusereid.files import require_unused
from fusereid.folders import describe, find_crops, merge
from fusereid_training.checkpoint import Checkpoints
from fusereid_training.clock import Clock
from fusereid_training.data.held_out import hold_out
from fusereid_training.data.pixels import load_pixels
from fusereid_training.export.writer import write_bundle
from fusereid_training.metrics import Labels
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.plots import loss_plot
from fusereid_training.precision import prepare_torch
from fusereid_training.recipe import Recipe
from fusereid_training.supervised import Supervised
from fusereid_training.trainer import fit


def train(sources: Sequence[Path], recipe: Recipe, out: Path, clock: Clock) -> None:
    require_unused(out)
    found = [_labelled(source) for source in sources]
    crops = merge(found)
    labels = Labels.of(crops)
    if labels.people.max() < 1:
        raise FusereidError("training needs crops of at least two people")
    pixels = load_pixels(crops, recipe.network.size)
    held_out = hold_out(labels, recipe.export.held_out, recipe.seed)
    console.print(f"Holding out {len(np.unique(labels.people[held_out]))} people to fit the ranking on")

    device = prepare_torch(recipe.seed)
    checkpoints = Checkpoints(out, recipe.model_dump_json(), pixels, labels.people)
    network = FusedNetwork(recipe.network, recipe.network.pretrained)
    task = Supervised(network, pixels, labels.hiding(held_out), recipe).to(device)
    history = fit(task, recipe.schedule, int((~held_out).sum()), clock, checkpoints)

    provenance = {
        "sources": [f"{path.resolve().name}: {describe(each)}" for path, each in zip(sources, found, strict=True)],
        "recipe": recipe.model_dump(),
        "steps": len(history),
        "minutes": round(clock.elapsed / 60, 1),
        "device": device.type,
    }
    write_bundle(out, network, pixels, labels, held_out, recipe.export, provenance, {"loss.png": loss_plot(history)})
    checkpoints.discard()


def _labelled(source: Path) -> list[Crop]:
    crops = find_crops(source)
    console.print(f"{source}: {describe(crops)}")
    labelled = [crop for crop in crops if crop.person is not None]
    if not labelled:
        raise FusereidError(
            f"{source} has no person labels. A source is DIR/<person>/<camera>/*, Market-1501's layout, "
            "or a CSV with a person column"
        )
    if len(labelled) < len(crops):
        console.print(f"Passing over {len(crops) - len(labelled):,} crops that have no person")
    return labelled
