"""`fusereid train`, from folders to a bundle."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from fusereid.datasets.crop import Crop
from fusereid.datasets.folders import describe, find_crops, merge
from fusereid.errors import FusereidError
from fusereid.machine.files import require_unused
from fusereid.model.bundle import Bundle
from fusereid.model.features import Integers
from fusereid.model.imaging import Pixels
from fusereid.terminal.console import console
from fusereid_training.data.held_out import hold_out
from fusereid_training.data.pixels import load_pixels
from fusereid_training.data.unlabelled import unlabelled
from fusereid_training.evaluation.metrics import Labels
from fusereid_training.export.weights import load_network
from fusereid_training.export.writer import Material, write_bundle
from fusereid_training.loop import distributed
from fusereid_training.loop.checkpoint import Checkpoints
from fusereid_training.loop.clock import Clock
from fusereid_training.loop.precision import prepare_torch
from fusereid_training.loop.trainer import Task, fit
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import Recipe
from fusereid_training.tasks.adaptation.report import report_folder
from fusereid_training.tasks.adaptation.self_training import adopt_statistics
from fusereid_training.tasks.distillation import Distillation
from fusereid_training.tasks.paper.camera_styles import draw_styles, learn_styles
from fusereid_training.tasks.paper.invariance import Invariance
from fusereid_training.tasks.paper.stargan import Generator
from fusereid_training.tasks.supervised import Supervised

STYLE_SHARE = 0.25
"""The most of `--minutes` that the StarGAN may take."""


def train(
    sources: Sequence[Path],
    recipe: Recipe,
    out: Path,
    clock: Clock,
    target: Path | None = None,
    teacher: Bundle | None = None,
    run: Path | None = None,
    start: Bundle | None = None,
    layout: str | None = None,
    target_layout: str | None = None,
) -> None:
    require_unused(out)
    device = prepare_torch(recipe.seed)
    network = load_network(start) if start else FusedNetwork(recipe.network, recipe.network.pretrained)
    recipe = recipe.changed({"network": network.settings.model_dump()})
    found = [_labelled(source, layout) for source in sources]
    crops = merge(found)
    labels = Labels.of(crops)
    if labels.people.max() < 1:
        raise FusereidError("training needs crops of at least two people")
    pixels = load_pixels(crops, recipe.network.size, out)
    site = [] if target is None else unlabelled(target, target_layout)
    site_pixels = load_pixels(site, recipe.network.size, out)
    held_out = hold_out(labels, recipe.export.held_out, recipe.seed)
    console.print(f"Holding out {len(np.unique(labels.people[held_out]))} people to fit the ranking on")

    taught_by = teacher.manifest.fingerprint if teacher else None
    models = (taught_by or "") + (f"from {start.manifest.fingerprint}" if start else "")
    checkpoints = Checkpoints(out, recipe, pixels, labels.people, held_out, site_pixels, models, kept_in=run)
    lessons = network, pixels, labels.hiding(held_out), recipe
    source = Distillation(*lessons, teacher) if teacher else Supervised(*lessons)
    task: Task = source
    if site:
        cameras = Labels.of(site).cameras
        styles = _camera_styles(site_pixels, cameras, recipe, out, clock, device) if distributed.leads() else None
        styles = distributed.from_leader(styles and styles.cpu())
        task = Invariance(source, site_pixels, cameras, styles)
    history = fit(task.to(device), recipe.schedule, len(site) or int((~held_out).sum()), clock, checkpoints)
    distributed.leave()
    if not distributed.leads():
        return
    if site:
        adopt_statistics(network, site_pixels)

    provenance = {
        "sources": [f"{path.resolve().name}: {describe(each)}" for path, each in zip(sources, found, strict=True)],
        "target": describe(site) if site else None,
        "teacher": taught_by,
        "started_from": start and {"fingerprint": start.manifest.fingerprint, **start.manifest.provenance},
        "recipe": recipe.model_dump(),
    }
    sites = np.repeat(np.arange(len(found)), [len(each) for each in found])
    write_bundle(out, network, Material(pixels, labels, held_out, sites), recipe.export, provenance, history, clock)
    checkpoints.finish()


def _camera_styles(
    pixels: Pixels, cameras: Integers, recipe: Recipe, out: Path, clock: Clock, device: torch.device
) -> Generator | None:
    if not (recipe.stargan.steps and cameras.any()):
        return None
    seconds = 60 * STYLE_SHARE * (clock.minutes or math.inf)
    with torch.random.fork_rng():  # The run that follows draws the same numbers, whatever was in the cache.
        styles = learn_styles(pixels, cameras, recipe.stargan, out.resolve().parent / "stargan-cache", device, seconds)
    draw_styles(styles, pixels, report_folder(out) / "camera-styles.png")
    return styles


def _labelled(source: Path, layout: str | None) -> list[Crop]:
    crops = find_crops(source, layout=layout)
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
