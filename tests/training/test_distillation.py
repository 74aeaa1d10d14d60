import math

import pytest
import torch

from fusereid.datasets.folders import find_crops
from fusereid_training.data.pixels import load_pixels
from fusereid_training.evaluation.metrics import Labels
from fusereid_training.export.weights import load_network
from fusereid_training.network.fused import FusedNetwork
from fusereid_training.recipe import load_recipe
from fusereid_training.tasks.distillation import TEMPERATURE, Distillation, ranking_loss


def test_the_ranking_loss_on_a_case_worked_out_on_paper():
    # To the teacher, all three crops are equally far apart. To the student, the first two are the same.
    taught, learnt = torch.eye(3), torch.eye(2)[[0, 0, 1]]
    assert ranking_loss(learnt, taught).item() == pytest.approx(2 / 3 * math.log(math.cosh(0.5 / TEMPERATURE)))
    assert ranking_loss(5 * taught.flip(1), taught).item() == pytest.approx(0, abs=1e-6)


def test_the_teacher_judges_the_views_that_the_network_saw(tiny, tiny_recipe, sources):
    recipe, crops = load_recipe(str(tiny_recipe)), find_crops(sources[0])
    lessons = load_pixels(crops, recipe.network.size), Labels.of(crops), recipe, tiny

    def loss(network):
        torch.manual_seed(0)
        return Distillation(network, *lessons).losses(0)["teacher"]

    assert loss(load_network(tiny)) < loss(FusedNetwork(recipe.network)) / 3
