"""Learning from labelled crops and from a teacher, which may be any bundle."""

import torch
from torch import Tensor
from torch.nn import functional

from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from fusereid.model.imaging import Pixels
from fusereid_training.evaluation.metrics import Labels
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import Recipe
from fusereid_training.tasks.supervised import Lesson, Supervised

TEMPERATURE = 0.15
"""Soft enough that the order of the strangers counts too, which labels cannot teach."""


class Distillation(Supervised):
    """The teacher embeds the very views that the network sees, and the network learns to rank them as it does."""

    def __init__(self, network: FusedNetwork, pixels: Pixels, labels: Labels, recipe: Recipe, teacher: Bundle) -> None:
        super().__init__(network, pixels, labels, recipe)
        self.teacher, self.teacher_size = Embedder.open(teacher), teacher.manifest.size

    def run_batch(self, progress: float) -> Lesson:
        lesson = super().run_batch(progress)
        views = functional.interpolate(
            lesson.pixels.permute(0, 3, 1, 2), self.teacher_size, mode="bilinear", antialias=True
        )
        taught = self.teacher.embed(views.permute(0, 2, 3, 1).round().byte().cpu().numpy()).embeddings
        learnt = lesson.outputs.descriptor
        lesson.losses["teacher"] = self.recipe.loss.teacher * ranking_loss(learnt, learnt.new_tensor(taught))
        return lesson


def ranking_loss(learnt: Tensor, taught: Tensor) -> Tensor:
    """KL divergence between two models' softmaxes over each crop's cosines to the others. Their widths may differ."""
    others = ~torch.eye(len(learnt), dtype=torch.bool, device=learnt.device)

    def log_chances(vectors: Tensor) -> Tensor:
        unit = functional.normalize(vectors, dim=-1)
        return ((unit @ unit.T)[others].view(len(unit), -1) / TEMPERATURE).log_softmax(1)

    return functional.kl_div(log_chances(learnt), log_chances(taught), reduction="batchmean", log_target=True)
