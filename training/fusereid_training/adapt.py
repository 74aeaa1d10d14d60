"""`fusereid adapt`, from a bundle and a site's unlabelled crops to a bundle for that site."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fusereid.bundle import Bundle
from fusereid.console import console
from fusereid.crop import Crop
from fusereid.files import require_unused
from fusereid.folders import describe, find_crops
from fusereid_training.adaptation.clustering import comparable
from fusereid_training.adaptation.report import report_folder, write_report
from fusereid_training.adaptation.self_training import SelfTraining, TooThinError, adopt_statistics
from fusereid_training.adaptation.thinning import distinct_rows, thin_tracks, track_numbers
from fusereid_training.checkpoint import Checkpoints
from fusereid_training.clock import Clock
from fusereid_training.data.pixels import load_pixels
from fusereid_training.export.weights import load_network
from fusereid_training.export.writer import write_bundle
from fusereid_training.inference import describe_crops
from fusereid_training.metrics import Labels
from fusereid_training.plots import loss_plot
from fusereid_training.precision import prepare_torch
from fusereid_training.recipe import Recipe
from fusereid_training.trainer import fit

FEWEST_CROPS = 200


def unlabelled(folder: Path) -> list[Crop]:
    """Person labels are dropped here, so that nothing after can learn from them."""
    crops = [replace(crop, person=None) for crop in find_crops(folder)]
    console.print(f"{folder}: {describe(crops)}")
    return thin_tracks(crops)


def adapt(folder: Path, bundle: Bundle, recipe: Recipe, out: Path, clock: Clock) -> None:
    require_unused(out)
    crops = unlabelled(folder)
    _require_enough(len(crops))
    pixels, cameras = load_pixels(crops, bundle.manifest.size), Labels.of(crops).cameras
    device = prepare_torch(recipe.seed)
    checkpoints = Checkpoints(out, recipe.model_dump_json(), bundle.manifest.fingerprint, pixels, cameras)
    network = load_network(bundle).to(device)
    adopt_statistics(network, pixels)
    rows = distinct_rows(comparable(describe_crops(network, pixels)[0].numpy(), cameras), cameras)
    console.print(f"Adapting on {len(rows):,} crops, once near-identical frames are left out")
    _require_enough(len(rows))

    pixels = pixels[rows]
    task = SelfTraining(network, pixels, cameras[rows], track_numbers([crops[row] for row in rows]), recipe)
    history = fit(task, recipe.schedule, len(rows), clock, checkpoints)
    write_report(report := report_folder(out), task.rounds, pixels, task.labels)
    console.print(f"Wrote the report to {report}")
    provenance = {
        "adapted_from": {"fingerprint": bundle.manifest.fingerprint, **bundle.manifest.provenance},
        "target": describe(crops),
        "recipe": recipe.model_dump(include={"seed", "schedule", "augmentation", "adaptation", "export"}),
        "steps": len(history),
        "minutes": round(clock.elapsed / 60, 1),
        "device": device.type,
    }
    nobody = np.zeros(len(rows), bool)
    write_bundle(
        out, task.teacher, pixels, task.labels, nobody, recipe.export, provenance, {"loss.png": loss_plot(history)}
    )
    checkpoints.discard()


def _require_enough(count: int) -> None:
    if count < FEWEST_CROPS:
        raise TooThinError(f"{count} are distinct, and it takes {FEWEST_CROPS}")
