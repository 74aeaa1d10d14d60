"""The part graph (eq. 3-5): each part gathers from its neighbours, by attention."""

import torch
from torch import Tensor, nn
from torch.nn import functional

ADJACENT_PART = 0.5
"""K for the adjacent parts of another image; the same part of another image has K = 1."""
FALL_OFF = 2
"""s in K = 1 / (|p − q| · s), within an image."""
SHARPNESS = 8
"""Multiplies the cosines: a softmax over bare cosines cannot single out 3 neighbours among 63."""
_NO_EDGE = -1e4


class PartGraph(nn.Module):
    """An embedding must not depend on its batch, so `forward` uses only the edges within an image.

    `across` adds the two neighbour sets that span images, for training.
    """

    gap: Tensor

    def __init__(self, dimensions: int, parts: int) -> None:
        super().__init__()
        self.w = nn.Linear(dimensions, dimensions // 4, bias=False)
        self.v = nn.Linear(dimensions, dimensions, bias=False)
        nn.init.zeros_(self.v.weight)
        index = torch.arange(parts, dtype=torch.float32)
        self.register_buffer("gap", (index[:, None] - index).abs(), persistent=False)
        self.activation = nn.PReLU(init=1.0)

    def forward(self, parts: Tensor) -> Tensor:
        """[B, P, D] → [B, P, D]"""
        return self._update(parts, self._within(parts))

    def across(self, parts: Tensor) -> tuple[Tensor, Tensor]:
        """The parts after all three neighbour sets, and the same-part attention as [P, B, B]."""
        count, number, _ = parts.shape
        keys = self._keys(parts)
        logits = SHARPNESS * torch.einsum("ipd,jqd->ipjq", keys, keys)
        other_image = ~torch.eye(count, dtype=torch.bool, device=parts.device)[:, None, :, None]

        def attend(gap: int) -> Tensor:
            edges = other_image & (self.gap == gap)[None, :, None, :]
            return logits.masked_fill(~edges, _NO_EDGE).flatten(2).softmax(-1).view_as(logits) * edges

        same_part = attend(0)
        gathered = (same_part + ADJACENT_PART * attend(1)).view(count, number, -1) @ parts.flatten(0, 1)
        return self._update(parts, self._within(parts) + gathered), same_part.sum(-1).transpose(0, 1)

    def _keys(self, parts: Tensor) -> Tensor:
        return functional.normalize(self.w(parts), dim=-1)

    def _within(self, parts: Tensor) -> Tensor:
        keys = self._keys(parts)
        logits = SHARPNESS * keys @ keys.transpose(1, 2) + _NO_EDGE * (self.gap == 0)
        return (logits.softmax(-1) * (self.gap > 0) / (self.gap.clamp(min=1) * FALL_OFF)) @ parts

    def _update(self, parts: Tensor, gathered: Tensor) -> Tensor:
        updated: Tensor = self.activation(parts + self.v(gathered))
        return updated
