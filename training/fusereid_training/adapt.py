"""`fusereid adapt`, from a bundle and a site's unlabelled crops to a bundle for that site."""

from pathlib import Path

import numpy as np

from fusereid.datasets.folders import describe
from fusereid.machine.files import require_unused
from fusereid.model.bundle import Bundle
from fusereid.model.features import Integers
from fusereid.model.imaging import Pixels
from fusereid.terminal.console import console
from fusereid_training.data.pixels import load_pixels
from fusereid_training.data.thinning import distinct_rows
from fusereid_training.data.unlabelled import unlabelled
from fusereid_training.evaluation.metrics import Labels
from fusereid_training.export.weights import load_network
from fusereid_training.export.writer import Material, write_bundle
from fusereid_training.loop import distributed
from fusereid_training.loop.checkpoint import Checkpoints
from fusereid_training.loop.clock import Clock
from fusereid_training.loop.precision import prepare_torch
from fusereid_training.loop.trainer import fit
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import Recipe
from fusereid_training.tasks.adaptation.clustering import comparable
from fusereid_training.tasks.adaptation.report import report_folder, write_report
from fusereid_training.tasks.adaptation.self_training import SelfTraining, TooThinError, adopt_statistics
from fusereid_training.tasks.inference import describe_crops

FEWEST_CROPS = 200


def adapt(folder: Path, bundle: Bundle, recipe: Recipe, out: Path, clock: Clock, layout: str | None = None) -> None:
    require_unused(out)
    device = prepare_torch(recipe.seed)
    network = load_network(bundle).to(device)
    crops = unlabelled(folder, layout)
    _require_enough(len(crops))
    pixels, cameras = load_pixels(crops, bundle.manifest.size, out), Labels.of(crops).cameras
    checkpoints = Checkpoints(out, recipe, bundle.manifest.fingerprint, pixels, cameras)
    task = _distinct_crops_task(network, pixels, cameras, recipe)
    history = fit(task, recipe.schedule, len(task.pixels), clock, checkpoints)
    distributed.leave()
    if not distributed.leads():
        return

    write_report(report := report_folder(out), task.rounds, task.pixels, task.labels)
    console.print(f"Wrote the report to {report}")
    provenance = {
        "adapted_from": {"fingerprint": bundle.manifest.fingerprint, **bundle.manifest.provenance},
        "target": describe(crops),
        "recipe": recipe.model_dump(include={"seed", "schedule", "augmentation", "adaptation", "export"}),
    }
    material = Material(task.pixels, task.labels, task.held_out, np.zeros(len(task.pixels), int), guessed=True)
    write_bundle(out, task.teacher, material, recipe.export, provenance, history, clock)
    checkpoints.finish()
    console.print("To use it, give it as --model to `fusereid reembed`. Running servers change over by themselves")


def _distinct_crops_task(network: FusedNetwork, pixels: Pixels, cameras: Integers, recipe: Recipe) -> SelfTraining:
    """This moves the kept crops to the front of `pixels`, which may be too large to copy."""
    adopt_statistics(network, pixels)
    descriptors, parts = describe_crops(network, pixels)
    rows = distributed.from_leader(distinct_rows(comparable(descriptors.numpy(), cameras), cameras))
    console.print(f"Adapting on {len(rows):,} crops, once near-identical frames are left out")
    _require_enough(len(rows))
    for place, row in enumerate(rows):
        pixels[place], descriptors[place], parts[place] = pixels[row], descriptors[row], parts[row]
    task = SelfTraining(network, pixels[: len(rows)], cameras[rows], recipe)
    task.described = descriptors[: len(rows)], parts[: len(rows)]
    return task


def _require_enough(count: int) -> None:
    if count < FEWEST_CROPS:
        raise TooThinError(f"{count} are distinct, and it takes {FEWEST_CROPS}")
