"""Horizontal stripes, and refined part pooling (PCB and RPP; Sun et al., 2018)."""

import torch
from torch import Tensor, nn

PRIOR_FLOOR = 0.02
"""Added to a position's share of each stripe, so that the prior rules no part out."""
TEMPERATURE = 4
"""Divides the logits, since cubed features are large. Much higher, and they cannot overcome the prior."""


class PartPooling(nn.Module):
    """Pools a feature map into parts.

    With refinement, a linear softmax over the parts at each position decides where that position goes.
    The stripes stay in it as a prior, so parts keep their top-to-bottom order, which alignment relies on.
    """

    def __init__(self, channels: int, parts: int, refined: bool) -> None:
        super().__init__()
        self.parts = parts
        self.classifier = nn.Linear(channels, parts, bias=False) if refined else None
        if self.classifier is not None:
            nn.init.zeros_(self.classifier.weight)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """[B, H, W, C] → the parts as [B, P, C], and each position's shares of them as [B or 1, H, W, P]."""
        _, rows, columns, _ = features.shape
        shares = stripes(torch.tensor([[0.0, 1.0]], device=features.device), rows, self.parts)
        shares = shares[:, :, None].expand(-1, -1, columns, -1)
        if self.classifier is not None:
            shares = (self.classifier(features) / TEMPERATURE + (shares + PRIOR_FLOOR).log()).softmax(-1)
        weights = shares.flatten(1, 2)
        weights = weights / (weights.sum(1, keepdim=True) + 1e-6)
        return weights.mT @ features.flatten(1, 2), shares


def stripes(spans: Tensor, rows: int, parts: int) -> Tensor:
    """Each row's overlap with each stripe of a person, as [B, rows, parts].

    `spans` are [B, 2]: where the first row starts and the last ends, with the head at 0 and the feet at 1.
    What lies above the head or below the feet counts as the nearest stripe.
    """
    edges = torch.lerp(spans[:, :1], spans[:, 1:], torch.arange(rows + 1, device=spans.device) / rows)[..., None]
    borders = torch.arange(1, parts, device=spans.device) / parts
    above = ((borders - edges[:, :-1]) / (edges[:, 1:] - edges[:, :-1])).clamp(0, 1)
    above = nn.functional.pad(nn.functional.pad(above, (1, 0)), (0, 1), value=1)
    return above[..., 1:] - above[..., :-1]
