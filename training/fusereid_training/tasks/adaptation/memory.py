"""The feature memory (eq. 7) and the invariance loss over it (eq. 8-11; ECN, Zhong et al., 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fusereid_training.loop import distributed


class Memory(nn.Module):
    """Banks of unit vectors, [banks, slots, dimensions]. A slot is zero until it is first written."""

    slots: Tensor

    def __init__(self, slots: Tensor) -> None:
        super().__init__()
        self.register_buffer("slots", slots)

    def forward(self, features: Tensor) -> Tensor:
        """Cosines of [B, banks, D] features with every slot of their bank, as [banks, B, slots]."""
        return functional.normalize(features, dim=-1).transpose(0, 1) @ self.slots.transpose(1, 2)

    @torch.no_grad()
    def remember(self, rows: Tensor, features: Tensor, keep: float) -> None:
        """Move each slot towards the mean of its new features, keeping this share of what it held.

        Under torchrun it takes in every process's batch, so that all of them keep the same memory.
        """
        rows, features = distributed.gathered(rows), distributed.gathered(features)
        rows, position = rows.unique(return_inverse=True)
        held = self.slots[:, rows]
        new = torch.zeros_like(held).index_add_(1, position, functional.normalize(features, dim=-1).transpose(0, 1))
        self.slots[:, rows] = functional.normalize(functional.normalize(new, dim=-1).lerp(held, keep), dim=-1)


def contrast(cosines: Tensor, slots: Tensor, temperature: float) -> Tensor:
    """The mean of −log p(slot | crop) over each crop's [B, k] slots, from [banks, B, slots] cosines."""
    picked = (cosines / temperature).log_softmax(-1).gather(2, slots.expand(len(cosines), -1, -1))
    return -picked.sum() / max(1, picked.numel())


def invariance_loss(cosines: Tensor, own: Tensor, neighbours: Tensor, temperature: float) -> Tensor:
    """−Σ w log p(slot | crop): w is 1 for the crop's own slot, and 1 / k for each of its [B, k] neighbours."""
    return contrast(cosines, own[:, None], temperature) + contrast(cosines, neighbours, temperature)


@torch.no_grad()
def nearest_slots(cosines: Tensor, own: Tensor, cameras: Tensor, k: int) -> Tensor:
    """The k nearest other slots for [B, slots] cosines, once each camera's mean similarity is taken off."""
    totals = cosines.new_zeros(len(cosines), int(cameras.max()) + 1).index_add_(1, cameras, cosines)
    fair = cosines - (totals / cameras.bincount().clamp(min=1))[:, cameras]
    return fair.scatter(1, own[:, None], -torch.inf).topk(min(k, len(cameras) - 1)).indices
