"""Learning from labelled crops."""

import torch
from torch import Tensor

from fusereid.imaging import Pixels
from fusereid_training.data.augmentation import augment
from fusereid_training.data.batches import Batches
from fusereid_training.losses import SupervisedLoss
from fusereid_training.metrics import Labels
from fusereid_training.network.fused import FusedNetwork, Outputs
from fusereid_training.recipe import Recipe
from fusereid_training.trainer import Task


class Supervised(Task):
    def __init__(self, network: FusedNetwork, pixels: Pixels, labels: Labels, recipe: Recipe) -> None:
        """Crops labelled `NOBODY` are never drawn."""
        super().__init__()
        self.network, self.pixels, self.labels, self.recipe = network, pixels, labels, recipe
        self.batches = Batches(labels, recipe.schedule)
        self.loss = SupervisedLoss(network, int(labels.people.max()) + 1, recipe.loss)

    def losses(self, progress: float) -> dict[str, Tensor]:
        return self.loss.forward(self.network, *self.run_batch(progress))

    def run_batch(self, progress: float) -> tuple[Outputs, Tensor]:
        """The network's outputs for a fresh batch, and whose crops they are."""
        if self.network.pooling is not None:
            self.network.pooling.refine(progress >= self.recipe.schedule.refine_from)
        rows = self.batches.draw()
        pixels = augment(torch.from_numpy(self.pixels[rows]).to(self.network.device), self.recipe.augmentation)
        people = torch.from_numpy(self.labels.people[rows]).to(self.network.device)
        return self.network(pixels, fast=True), people
