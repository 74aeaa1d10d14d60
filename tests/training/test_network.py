import math

import numpy as np
import pytest
import torch

from fusereid_training.data.batches import Batches
from fusereid_training.data.held_out import hold_out
from fusereid_training.evaluation.metrics import NOBODY, Labels
from fusereid_training.loop.muon import orthogonalise
from fusereid_training.network.fused import FusedNetwork, Outputs
from fusereid_training.network.fusion import Fusion
from fusereid_training.network.part_graph import PartGraph
from fusereid_training.network.part_pooling import PartPooling, stripes
from fusereid_training.recipe import (
    LossSettings,
    ScheduleSettings,
    load_recipe,
)
from fusereid_training.tasks.losses import SupervisedLoss, attention_loss, identity_loss, place_loss, triplet_losses

SMALL = {"backbone": "resnet10t", "pretrained": False, "height": 64, "width": 32, "dimensions": 16}
WHOLE = torch.tensor([[0.0, 1.0]])


def small(**switches):
    return load_recipe("plain").changed({"network": SMALL | switches}).network


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("switches", "width"),
    [
        ({}, 96),
        ({"stages": 4, "height": 72}, 96),
        ({"backbone": "resnet18", "blocks": (1,), "widened": 64, "cubic_pooling": True}, 96),
        ({"detail": (40, 24)}, 96),
        ({"parts": 1}, 16),
        ({"parts": 0, "fusion": False}, 16),
        ({"global_branch": False, "fusion": False}, 96),
        ({"fusion": False}, 112),
        ({"refined_parts": False, "part_graph": False}, 96),
    ],
)
def test_each_ablation_trains_every_weight_and_embeds_independently_of_its_batch(switches, width):
    network = FusedNetwork(small(**switches))
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)  # Some start at zero.
    pixels = torch.randint(256, (6, *network.settings.size, 3))
    losses = SupervisedLoss(network, 3, LossSettings())(network, network(pixels), torch.arange(6) // 2, WHOLE)
    sum(losses.values()).backward()

    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    together, alone = network.eval()(pixels), network(pixels[2:3])
    assert together.descriptor.shape == (6, width)
    torch.testing.assert_close(alone.descriptor, together.descriptor[2:3], atol=1e-3, rtol=1e-3)


def test_stripes_share_a_row_that_they_do_not_divide():
    rows = torch.tensor([0.0, 3, 6]).view(1, 3, 1, 1)
    assert PartPooling(1, 2, refined=False)(rows)[0].flatten().tolist() == pytest.approx([1, 5], abs=1e-4)


def test_stripes_follow_a_crop_that_was_cut_or_is_loose():
    cut, loose = stripes(torch.tensor([[0, 0.75], [-1, 1]]), 2, 2)
    torch.testing.assert_close(cut, torch.tensor([[1, 0], [1 / 3, 2 / 3]]))
    torch.testing.assert_close(loose, torch.tensor([[1, 0], [0.5, 0.5]]))


def test_refinement_moves_a_position_to_the_part_that_it_resembles():
    pooling = PartPooling(1, 2, refined=True)
    pooling.classifier.weight.data = torch.tensor([[50.0], [-50.0]])
    rows = torch.tensor([1.0, -1, -1, -1]).view(1, 4, 1, 1)
    assert pooling(rows)[0].flatten().tolist() == pytest.approx([1, -1], abs=1e-4)


def test_refinement_soon_learns_to_follow_a_person_whose_legs_are_cut_off():
    pooling, looks = PartPooling(1024, 6, refined=True), (torch.rand(6, 1024) < 0.2).float()
    spans = torch.tensor([[0, 1], [0, 0.5]])
    features = (stripes(spans, 12, 6) @ looks)[:, :, None]
    optimiser = torch.optim.Adam(pooling.parameters(), 2e-3)
    for _ in range(50):
        optimiser.zero_grad()
        place_loss(pooling(features)[1], spans).backward()
        optimiser.step()
    whole, cut = pooling(features)[1].argmax(-1).flatten(1).tolist()
    assert whole == [row // 2 for row in range(12)]
    assert cut == [row // 4 for row in range(12)]
    assert gradients("places", "shares").any()


def test_the_graph_weighs_its_three_neighbour_sets_by_k():
    graph = PartGraph(8, 3)
    graph.w.weight.data.zero_()  # Attention is then even within each set.
    graph.v.weight.data = torch.eye(8)
    nodes = torch.eye(8)[:6].view(2, 3, 8)
    linked, attention = graph.across(nodes)

    # Itself; its image's parts at K = 1/2 and 1/4, halved; the other image's same and adjacent part.
    assert linked[0, 0, :6].tolist() == pytest.approx([1, 1 / 4, 1 / 8, 1, 1 / 2, 0])
    assert graph(nodes)[0, 0, :6].tolist() == pytest.approx([1, 1 / 4, 1 / 8, 0, 0, 0])
    assert attention[0].tolist() == [[0, 1], [1, 0]]


def test_fusion_lies_between_each_part_and_the_global_feature():
    parts, whole = torch.randn(5, 6, 16), torch.randn(5, 1, 16)
    mix = (Fusion(16)(parts, whole[:, 0]) - whole) / (parts - whole)
    assert 0 < mix.min() < mix.max() < 1
    assert mix.std(1).min() > 0


def test_the_gate_starts_towards_the_parts():
    parts = Fusion(64)(torch.randn(50, 6, 64) + 100, torch.zeros(50, 64))
    assert parts.mean().item() / 100 == pytest.approx(0.8, abs=0.05)


def gradients(loss_name, outputs_name):
    network = FusedNetwork(small())
    network.graph.v.weight.data.normal_()
    outputs = network(torch.randint(256, (6, 64, 32, 3)))
    losses = SupervisedLoss(network, 3, LossSettings(margin=9))(network, outputs, torch.arange(6) // 2, WHOLE)
    return torch.autograd.grad(losses[loss_name], getattr(outputs, outputs_name), allow_unused=True)[0]


def test_alignment_is_trained_on_the_parts_that_are_served():
    assert gradients("aligned", "parts").any()
    assert gradients("aligned", "linked") is None


def test_the_global_feature_has_a_loss_that_bypasses_the_gate():
    assert gradients("whole", "whole").any()
    assert gradients("whole", "descriptor") is None


def test_the_losses_on_a_case_worked_out_on_paper():
    # Each crop is √2 from its match and on top of a stranger.
    vectors = torch.eye(2).repeat(2, 1)
    people = torch.tensor([0, 0, 1, 1])
    whole, aligned = triplet_losses(Outputs(vectors, vectors[:, None], vectors[:, None]), people, 0.3)

    assert whole.item() == pytest.approx(math.sqrt(2) + 0.3, abs=1e-4)
    assert aligned.item() == pytest.approx(math.tanh(math.sqrt(2) / 2) + 0.3, abs=1e-4)
    assert attention_loss((1 - torch.eye(4))[None] / 3, people).item() == pytest.approx(math.log(3))


@pytest.mark.parametrize("shape", [(2, 16, 90), (2, 90, 16)])
def test_muon_evens_out_each_update_whatever_its_size(shape):
    updates = torch.randn(shape) * torch.tensor([1e-3, 1e3])[:, None, None]
    singular = torch.linalg.svdvals(orthogonalise(updates).float())
    assert 0.6 < singular.min() < singular.max() < 1.3


def test_looking_like_ones_twin_costs_nothing_and_like_a_stranger_does():
    def loss(lookalike):
        classes = torch.eye(4)[None].clone()
        classes[0, lookalike] = classes[0, 2]
        return identity_loss(
            torch.eye(4)[2][None, None], classes, torch.tensor([2]), LossSettings(label_smoothing=0), True
        )

    assert loss(3).item() == pytest.approx(0, abs=1e-4)
    assert loss(1).item() == pytest.approx(math.log(2), abs=1e-4)


def test_batches_are_balanced_and_never_draw_a_held_out_person():
    labels = Labels(np.repeat(np.arange(60), 3), np.tile([0, 0, 1], 60))
    held_out = hold_out(labels, 0.2, seed=0)
    batches = Batches(labels.hiding(held_out), ScheduleSettings(people_per_batch=8))
    assert len(set(labels.people[held_out])) == 12
    assert not set(labels.people[held_out]) & set(labels.people[~held_out])
    for _ in range(50):
        people = labels.hiding(held_out).people[batches.draw()]
        assert NOBODY not in people
        assert np.unique(people, return_counts=True)[1].tolist() == [4] * 8
