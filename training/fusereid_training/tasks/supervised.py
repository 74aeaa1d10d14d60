"""Learning from labelled crops."""

from typing import NamedTuple

import torch
from torch import Tensor

from fusereid.model.imaging import Pixels
from fusereid_training.data.augmentation import augment, with_twins
from fusereid_training.data.batches import Batches
from fusereid_training.evaluation.metrics import Labels
from fusereid_training.loop.trainer import Task
from fusereid_training.network.fused import FusedNetwork, Outputs
from fusereid_training.recipe import Recipe
from fusereid_training.tasks.losses import SupervisedLoss


class Lesson(NamedTuple):
    """A batch as the network saw it, and what came of it."""

    pixels: Tensor
    people: Tensor
    outputs: Outputs
    losses: dict[str, Tensor]


class Supervised(Task):
    def __init__(self, network: FusedNetwork, pixels: Pixels, labels: Labels, recipe: Recipe) -> None:
        """Crops labelled `NOBODY` are never drawn."""
        super().__init__()
        self.network, self.pixels, self.labels, self.recipe = network, pixels, labels, recipe
        self.batches = Batches(labels, recipe.schedule)
        self.loss = SupervisedLoss(network, int(labels.people.max()) + 1, recipe.loss, recipe.augmentation.twins > 0)

    def losses(self, progress: float) -> dict[str, Tensor]:
        return self.run_batch(progress).losses

    def run_batch(self, progress: float) -> Lesson:
        self.network.backbone.enlarging = progress >= self.recipe.schedule.enlarge_from
        rows = self.batches.draw()
        device = self.network.device
        pixels, people = (torch.from_numpy(each[rows]).to(device) for each in (self.pixels, self.labels.people))
        if self.loss.twins:
            pixels, people = with_twins(pixels, people, self.recipe.augmentation.twins)
        pixels, spans = augment(pixels, self.recipe.augmentation)
        outputs = self.network(pixels, fast=True)
        return Lesson(pixels, people, outputs, self.loss(self.network, outputs, people, spans))
