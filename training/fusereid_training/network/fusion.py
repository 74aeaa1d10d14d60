"""Attentional feature fusion with MS-CAM (eq. 6; Dai et al., 2021)."""

import torch
from torch import Tensor, nn

BOTTLENECK_RATIO = 4
LEAN = 2.0
"""The gate's logit at the start. The global feature is copied into every part, so an even mix would drown them."""


class Fusion(nn.Module):
    """Mixes each part with the global feature, channel by channel.

    The local branch sees each part; the global branch sees their mean.
    """

    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.local_context = _bottleneck(dimensions)
        self.global_context = _bottleneck(dimensions)
        nn.init.constant_(self.local_context[-1].get_parameter("bias"), LEAN)

    def forward(self, parts: Tensor, whole: Tensor) -> Tensor:
        """[B, P, D] and [B, D] → [B, P, D]"""
        both = parts + whole[:, None]
        local = self.local_context(both.flatten(0, 1)).view_as(both)
        mix = torch.sigmoid(local + self.global_context(both.mean(1))[:, None])
        return mix * parts + (1 - mix) * whole[:, None]


def _bottleneck(dimensions: int) -> nn.Sequential:
    narrow = dimensions // BOTTLENECK_RATIO
    return nn.Sequential(
        nn.Linear(dimensions, narrow, bias=False),
        nn.BatchNorm1d(narrow),
        nn.ReLU(),
        nn.Linear(narrow, dimensions, bias=False),
        nn.BatchNorm1d(dimensions),
    )
