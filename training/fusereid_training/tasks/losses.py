"""The supervised losses: identity, triplet, aligned local triplet, the parts' places, and the attention regulariser."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from fusereid.search.alignment import aligned_distance, chord
from fusereid_training.network.fused import FusedNetwork, Outputs
from fusereid_training.network.part_pooling import stripes
from fusereid_training.recipe import LossSettings


def identity_loss(
    features: Tensor, classes: Tensor, people: Tensor, settings: LossSettings, twins: bool = False
) -> Tensor:
    """Cross-entropy of [B, P, D] features against [P, people, D] classes, on scaled cosines.

    With `twins`, classes 2n and 2n + 1 are one person in two colourings.
    They are not rivals, since grey looks the same in both.
    """
    cosines = functional.normalize(features, dim=-1).transpose(0, 1) @ classes.transpose(1, 2)
    logits = settings.scale * cosines / classes.norm(dim=-1)[:, None]
    if twins:
        logits = logits.masked_fill(functional.one_hot(people ^ 1, classes.shape[1]).bool(), 0)
    return functional.cross_entropy(
        logits.flatten(0, 1), people.repeat(len(classes)), label_smoothing=settings.label_smoothing
    )


def hardest_pairs(distances: Tensor, same: Tensor) -> tuple[Tensor, Tensor]:
    """For each crop, the farthest crop of the same person and the nearest of another."""
    return distances.masked_fill(~same, -1).argmax(1), distances.masked_fill(same, torch.inf).argmin(1)


def triplet_losses(outputs: Outputs, people: Tensor, margin: float) -> tuple[Tensor, Tensor]:
    """Batch-hard triplet losses on the global and the aligned distance, both mined on the global one."""
    descriptors = functional.normalize(outputs.descriptor, dim=-1)
    parts = functional.normalize(outputs.parts, dim=-1)
    distances = chord(descriptors @ descriptors.T, torch)
    pairs = torch.stack(hardest_pairs(distances.detach(), people[:, None] == people))  # [2, B]
    whole = distances.gather(0, pairs)
    # The margin applies to the path's total, as in AlignedReID.
    local = aligned_distance(parts @ parts[pairs].transpose(-1, -2), torch) * (2 * parts.shape[1] - 1)
    return (whole[0] - whole[1] + margin).relu().mean(), (local[0] - local[1] + margin).relu().mean()


def place_loss(shares: Tensor, spans: Tensor) -> Tensor:
    """Cross-entropy of [B, H, W, P] shares against the stripe that each row lay in before its crop was moved or cut.

    Identity alone gives refined pooling no cause to leave the stripes. This does, and needs no labels
    (VPM; Sun et al., 2019).
    """
    wanted = stripes(spans, shares.shape[1], shares.shape[3])[:, :, None]
    return -(wanted * (shares + 1e-6).log()).sum(-1).mean()


def attention_loss(attention: Tensor, people: Tensor) -> Tensor:
    """−log of the share of [P, B, B] cross-image attention that goes to the same person."""
    return -(attention * (people[:, None] == people)).sum(-1).clamp(min=1e-6).log().mean()


class SupervisedLoss(nn.Module):
    """Holds the identity classifiers: one for the descriptor, one for the global feature and one for each part."""

    def __init__(self, network: FusedNetwork, people: int, settings: LossSettings, twins: bool = False) -> None:
        super().__init__()
        self.settings, self.twins = settings, twins
        shape, people = network.settings, people * (1 + twins)
        self.identities = nn.Parameter(0.01 * torch.randn(1, people, network.width))
        self.whole_identities = nn.Parameter(0.01 * torch.randn(1, people, shape.dimensions))
        self.part_identities = nn.Parameter(0.01 * torch.randn(max(shape.parts, 1), people, shape.dimensions))

    def forward(self, network: FusedNetwork, outputs: Outputs, people: Tensor, spans: Tensor) -> dict[str, Tensor]:
        settings = self.settings
        identity = partial(identity_loss, people=people, settings=settings, twins=self.twins)
        triplet, aligned = triplet_losses(outputs, people, settings.margin)
        losses = {
            "identity": identity(outputs.descriptor[:, None], self.identities),
            "triplet": settings.triplet * triplet,
        }
        if network.settings.parts:
            if network.graph is not None:
                gathered, attention = network.graph.across(outputs.parts)
                losses["attention"] = settings.attention * attention_loss(attention, people)
                losses["graph"] = settings.attention * identity(gathered, self.part_identities)
            losses["parts"] = settings.parts * identity(outputs.linked, self.part_identities)
            losses["aligned"] = settings.aligned * aligned
            if outputs.whole is not None:
                losses["whole"] = settings.whole * identity(outputs.whole, self.whole_identities)
            if outputs.shares is not None and network.settings.refined_parts:
                losses["places"] = settings.places * place_loss(outputs.shares, spans)
        return losses
