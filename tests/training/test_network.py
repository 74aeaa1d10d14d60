import math

import numpy as np
import pytest
import torch
from torch.optim.swa_utils import update_bn

from fusereid.errors import FusereidError
from fusereid_training.data.augmentation import augment, with_twins
from fusereid_training.data.batches import Batches
from fusereid_training.data.held_out import hold_out
from fusereid_training.evaluation.metrics import NOBODY, Labels
from fusereid_training.export.gate import favour_parts
from fusereid_training.loop.muon import orthogonalise
from fusereid_training.network.fused import FusedNetwork, Outputs
from fusereid_training.network.fusion import Fusion
from fusereid_training.network.part_graph import PartGraph
from fusereid_training.network.part_pooling import PartPooling
from fusereid_training.recipe import (
    BUILT_IN,
    AugmentationSettings,
    LossSettings,
    NetworkSettings,
    ScheduleSettings,
    load_recipe,
)
from fusereid_training.tasks.losses import SupervisedLoss, attention_loss, identity_loss, triplet_losses

SMALL = {"backbone": "resnet10t", "pretrained": False, "height": 64, "width": 32, "dimensions": 16}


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
    network = FusedNetwork(NetworkSettings(**SMALL | switches))
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)  # Some start at zero.
    if network.pooling is not None:
        network.pooling.refine(True)
    pixels = torch.randint(256, (6, *network.settings.size, 3))
    losses = SupervisedLoss(network, 3, LossSettings())(network, network(pixels), torch.arange(6) // 2)
    sum(losses.values()).backward()

    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    together, alone = network.eval()(pixels), network(pixels[2:3])
    assert together.descriptor.shape == (6, width)
    torch.testing.assert_close(alone.descriptor, together.descriptor[2:3], atol=1e-3, rtol=1e-3)


def test_stripes_share_a_row_that_they_do_not_divide():
    rows = torch.tensor([0.0, 3, 6]).view(1, 3, 1, 1)
    assert PartPooling(1, 3, 2, refined=True)(rows).flatten().tolist() == pytest.approx([1, 5], abs=1e-4)


def test_refinement_moves_a_position_to_the_part_that_it_resembles():
    pooling = PartPooling(1, 4, 2, refined=True)
    pooling.classifier.weight.data = torch.tensor([[50.0], [-50.0]])
    pooling.refine(True)
    rows = torch.tensor([1.0, -1, -1, -1]).view(1, 4, 1, 1)
    assert pooling(rows).flatten().tolist() == pytest.approx([1, -1], abs=1e-4)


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


def test_favouring_the_parts_moves_the_descriptor_to_them_and_keeps_it_standardised():
    network = FusedNetwork(NetworkSettings(**SMALL))
    pixels = torch.randint(256, (70, 64, 32, 3), dtype=torch.uint8)
    update_bn([pixels], network)
    favour_parts(network, 30, pixels.numpy())
    outputs = network(pixels, fast=True)
    parts = outputs.linked.flatten(1)
    torch.testing.assert_close(outputs.descriptor, (parts - parts.mean(0)) / parts.std(0), atol=0.05, rtol=0)


def test_a_cut_crop_keeps_its_head_and_loses_up_to_two_fifths_from_below():
    rows = torch.arange(100, dtype=torch.uint8)[None, :, None, None].expand(400, 100, 8, 3)
    ends = augment(rows, AugmentationSettings(shift=0, colour=0, erase=0, cut=0.5))[:, [0, -1], 0, 0]
    assert ends[:, 0].max() < 1
    assert ends[:, 1].min().item() == pytest.approx(60, abs=2)
    assert (ends[:, 1] < 98.9).float().mean().item() == pytest.approx(0.5, abs=0.1)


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


def test_a_twin_is_all_of_a_persons_crops_with_red_and_blue_swapped():
    people = torch.arange(200).repeat_interleave(2)
    pixels, classes = with_twins(torch.tensor([10, 20, 30], dtype=torch.uint8).expand(400, 4, 2, 3), people, 0.4)
    assert torch.equal(classes // 2, people)
    assert torch.equal(classes[::2], classes[1::2])
    assert (classes % 2).float().mean().item() == pytest.approx(0.4, abs=0.1)
    assert pixels[:, 0, 0].tolist() == [[30, 20, 10] if each % 2 else [10, 20, 30] for each in classes]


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


@pytest.mark.parametrize("path", sorted(BUILT_IN.glob("*.toml")), ids=lambda path: path.stem)
def test_a_built_in_recipe_builds_its_network(path):
    settings = load_recipe(path.stem).network
    assert FusedNetwork(settings).eval()(torch.zeros(1, *settings.size, 3)).parts.shape[1] == 6


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[network]\npart = 3", "network.part: unknown field"),
        ("[network]\nparts = 0", "fusion needs"),
        ("[", "not TOML"),
    ],
)
def test_a_faulty_recipe_names_the_cause(tmp_path, text, cause):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(FusereidError, match=cause):
        load_recipe(str(tmp_path / "recipe.toml"))
