"""Rounds of clustering the crops and training on the clusters, with a mean teacher (Tarvainen and Valpola, 2017)."""

from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn, update_bn

from fusereid.errors import FusereidError
from fusereid.model.features import Integers
from fusereid.model.imaging import Pixels
from fusereid.terminal.console import console
from fusereid_training.data.augmentation import augment
from fusereid_training.data.batches import Batches
from fusereid_training.data.held_out import hold_out
from fusereid_training.evaluation.metrics import NOBODY, Labels
from fusereid_training.loop import distributed
from fusereid_training.loop.trainer import Task
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import Recipe
from fusereid_training.tasks.adaptation.clustering import find_people
from fusereid_training.tasks.adaptation.proxies import Proxies
from fusereid_training.tasks.inference import describe_crops

FEWEST_CLUSTERS = 20
ROUND_GROWTH = 0.2
"""Clusters change less as the run goes on, so each round is longer by this share of the first."""
LAST_ROUND_BY = 0.94
"""Past this share of the run, too little learning is left to pay for another clustering."""


class TooThinError(FusereidError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"these crops are too thin to adapt on: {cause}. No bundle was written, as it could be worse than the "
            "model you have. Collect more crops, of more people"
        )


class SelfTraining(Task):
    """The teacher, a running mean of the network, does the clustering and is the result."""

    def __init__(self, network: FusedNetwork, pixels: Pixels, cameras: Integers, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.pixels, self.recipe = network, pixels, recipe
        averaging = get_ema_multi_avg_fn(1 - 1 / recipe.adaptation.teacher_steps)
        self.average = AveragedModel(network, multi_avg_fn=averaging, use_buffers=True).requires_grad_(False)
        self.labels = Labels(np.full(len(pixels), NOBODY), cameras)
        self.seeds = np.zeros(len(pixels), bool)
        """One crop of each person kept out of training, to fit the probabilities on. Its cluster goes with it."""
        self.rounds: list[dict[str, float]] = []
        self.described: tuple[Tensor, Tensor] | None = None
        """The teacher's features of the crops, if the caller has them: they spare the first round its own."""
        self._steps_left = 0

    @property
    def teacher(self) -> FusedNetwork:
        return cast(FusedNetwork, self.average.module)

    @property
    def held_out(self) -> NDArray[np.bool_]:
        people = self.labels.people
        return np.isin(people, people[self.seeds & (people != NOBODY)])

    def losses(self, progress: float) -> dict[str, Tensor]:
        if self._steps_left <= 0 and (progress < LAST_ROUND_BY or not hasattr(self, "_proxies")):
            self._start_round(progress)
        self._steps_left -= 1
        rows = self._batches.draw()
        pixels, _ = augment(torch.from_numpy(self.pixels[rows]).to(self.network.device), self.recipe.augmentation)
        self._batch = self.network(pixels, fast=True), torch.from_numpy(rows).to(self.network.device)
        return self._proxies.losses(*self._batch, self.recipe.adaptation)

    @torch.no_grad()
    def after_step(self, progress: float) -> None:
        self._proxies.remember(*self._batch, self.recipe.adaptation.memory)
        self.average.update_parameters(self.network)

    def get_extra_state(self) -> dict[str, Any]:
        return {"rounds": self.rounds, "people": torch.tensor(self.labels.people), "seeds": torch.tensor(self.seeds)}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.rounds, self.labels = state["rounds"], Labels(state["people"].numpy(), self.labels.cameras)
        self.seeds, self.described = state["seeds"].numpy(), None

    def _start_round(self, progress: float) -> None:
        vars(self).pop("_proxies", None)  # They hold the last round's features, which can be large.
        (descriptors, parts), self.described = self.described or describe_crops(self.teacher, self.pixels), None
        clusters = distributed.from_leader(find_people(descriptors.numpy(), self.labels.cameras))
        if clusters.signs["clusters"] < FEWEST_CLUSTERS:
            raise TooThinError(f"they form {clusters.signs['clusters']} clusters, and it takes {FEWEST_CLUSTERS}")
        self.rounds.append({"progress %": round(100 * progress), **clusters.signs})
        console.print(f"Round {len(self.rounds)}: " + ", ".join(f"{n} {v}" for n, v in self.rounds[-1].items()))
        self.labels = Labels(clusters.people, self.labels.cameras)
        if len(self.rounds) == 1:
            rows = np.flatnonzero(hold_out(self.labels, self.recipe.export.held_out, self.recipe.seed))
            self.seeds[rows[np.unique(clusters.people[rows], return_index=True)[1]]] = True
        taught = self.labels.hiding(self.held_out)
        self._proxies = Proxies(taught, descriptors, parts, self.network.device)
        self._batches = Batches(taught, self.recipe.schedule)
        epochs = self.recipe.adaptation.round_epochs * (1 + ROUND_GROWTH * (len(self.rounds) - 1))
        self._steps_left = round(epochs * len(self.pixels) / self.recipe.schedule.batch / distributed.processes())


def adopt_statistics(network: FusedNetwork, pixels: Pixels) -> None:
    """Replace the source's batch-norm statistics with those of the site (AdaBN; Li et al., 2016)."""
    batches = torch.randperm(len(pixels))[:1024].chunk(8)
    update_bn((torch.from_numpy(pixels[rows.numpy()]) for rows in batches), network, network.device)
