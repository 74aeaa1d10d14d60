"""Learning from labelled crops."""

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


class Supervised(Task):
    def __init__(self, network: FusedNetwork, pixels: Pixels, labels: Labels, recipe: Recipe) -> None:
        """Crops labelled `NOBODY` are never drawn."""
        super().__init__()
        self.network, self.pixels, self.labels, self.recipe = network, pixels, labels, recipe
        self.batches = Batches(labels, recipe.schedule)
        self.loss = SupervisedLoss(network, int(labels.people.max()) + 1, recipe.loss, recipe.augmentation.twins > 0)

    def losses(self, progress: float) -> dict[str, Tensor]:
        return self.loss.forward(self.network, *self.run_batch(progress))

    def run_batch(self, progress: float) -> tuple[Outputs, Tensor]:
        """The network's outputs for a fresh batch, and whose crops they are."""
        if self.network.pooling is not None:
            self.network.pooling.refine(progress >= self.recipe.schedule.refine_from)
        rows = self.batches.draw()
        device = self.network.device
        pixels, people = (torch.from_numpy(each[rows]).to(device) for each in (self.pixels, self.labels.people))
        if self.loss.twins:
            pixels, people = with_twins(pixels, people, self.recipe.augmentation.twins)
        return self.network(augment(pixels, self.recipe.augmentation), fast=True), people
