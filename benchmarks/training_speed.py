"""Crops a second in a step of training and of adaptation, against a plain fp32 torch loop on the same network.

usage: python benchmarks/training_speed.py MARKET_DIR
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

from fusereid.datasets.folders import find_crops
from fusereid.model.bundle import Bundle
from fusereid.terminal.console import console
from fusereid_training.data.pixels import load_pixels
from fusereid_training.evaluation.metrics import Labels
from fusereid_training.export.weights import load_network
from fusereid_training.loop import trainer
from fusereid_training.loop.precision import prepare_torch
from fusereid_training.recipe import Recipe, load_recipe
from fusereid_training.tasks.adaptation.self_training import SelfTraining
from fusereid_training.tasks.supervised import Supervised

RECIPE = Recipe()


def rate(step: Callable[[], object]) -> float:
    times = []
    for _ in range(7):
        started = time.perf_counter()
        step()
        times.append(time.perf_counter() - started)
    return RECIPE.schedule.batch / statistics.median(times[2:])


def plain(task: Supervised) -> float:
    """torch's defaults: fp32, channels first, AdamW on every weight. It is spared the augmentation."""
    network = task.network.requires_grad_(True).to(memory_format=torch.contiguous_format).train()
    network.backbone.stem.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    optimiser = torch.optim.AdamW(task.parameters(), 1e-4)

    def step() -> None:
        rows = task.batches.draw()
        outputs = network(torch.from_numpy(task.pixels[rows]))
        people, spans = torch.from_numpy(task.labels.people[rows]), torch.tensor([[0.0, 1.0]])
        sum(task.loss(network, outputs, people, spans).values()).backward()
        optimiser.step()
        optimiser.zero_grad()

    return rate(step)


def ours(task: trainer.Task, progress: float = 0.9) -> float:
    optimisers = trainer._optimisers(task, RECIPE.schedule)
    return rate(lambda: trainer._step(task.train(), task, optimisers, progress, 1e-4))


def main(folder: Path) -> None:
    console.quiet = True
    crops, bundle = find_crops(folder)[:1000], Bundle.open()
    pixels, labels = load_pixels(crops, bundle.manifest.size), Labels.of(crops)
    baseline = plain(Supervised(load_network(bundle), pixels, labels, RECIPE))
    prepare_torch(0)
    training = ours(Supervised(load_network(bundle), pixels, labels, RECIPE))
    early = ours(Supervised(load_network(bundle), pixels, labels, RECIPE), progress=0)
    adapting = ours(SelfTraining(load_network(bundle), pixels, labels.cameras, load_recipe("adapt")))
    print(f"training: {training:.0f} crops/s, {training / baseline:.2f} times a plain loop's {baseline:.0f}")
    print(f"training, before crops are enlarged: {early:.0f} crops/s")
    print(f"adapting: {adapting:.0f} crops/s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
