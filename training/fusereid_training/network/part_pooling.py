"""Horizontal stripes, and refined part pooling (PCB and RPP; Sun et al., 2018)."""

import torch
from torch import Tensor, nn


class PartPooling(nn.Module):
    """Pools a feature map into parts.

    With refinement, a linear softmax over the parts at each position decides where that position goes.
    The stripes stay in it as a prior, so parts keep their top-to-bottom order, which alignment relies on.
    """

    stripes: Tensor
    refinement: Tensor

    def __init__(self, channels: int, rows: int, parts: int, refined: bool) -> None:
        super().__init__()
        # Each row's overlap with each stripe: exact even where the parts do not divide the rows.
        overlap = torch.eye(parts).repeat_interleave(rows, 0).view(rows, parts, parts).mean(1)
        self.register_buffer("stripes", overlap, persistent=False)
        self.register_buffer("refinement", torch.zeros(()))
        self.classifier = nn.Linear(channels, parts, bias=False) if refined else None
        if self.classifier is not None:
            nn.init.zeros_(self.classifier.weight)

    def refine(self, on: bool) -> None:
        self.refinement.fill_(float(on))

    def forward(self, features: Tensor) -> Tensor:
        """[B, H, W, C] → [B, P, C]"""
        positions = features.flatten(1, 2)  # [B, HW, C]
        shares = self.stripes.repeat_interleave(features.shape[2], 0)  # [HW, P]
        if self.classifier is not None:
            logits = self.classifier(positions) / positions.shape[-1] ** 0.5
            shares = torch.lerp(shares, (logits + (shares + 0.02).log()).softmax(-1), self.refinement)
        weights = shares / (shares.sum(-2, keepdim=True) + 1e-6)
        return weights.transpose(-1, -2) @ positions
