"""The whole network: backbone → global feature and parts → part graph → fusion."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fusereid_training.loop.precision import fast_precision
from fusereid_training.network.backbone import Backbone
from fusereid_training.network.fusion import Fusion
from fusereid_training.network.part_graph import PartGraph
from fusereid_training.network.part_pooling import PartPooling
from fusereid_training.recipe import NetworkSettings


class Outputs(NamedTuple):
    descriptor: Tensor
    """[B, width]: what retrieval compares. Export compacts it into the embedding."""
    parts: Tensor
    """[B, P, D]: what alignment is trained on and compares. Without a part branch, it is the global feature."""
    linked: Tensor
    """[B, P, D]: the parts after the graph, which are fused and which the parts' classifiers act on."""
    whole: Tensor | None = None
    """[B, 1, D]: the global feature."""
    shares: Tensor | None = None
    """[B, H, W, P]: how each position is shared out among the parts."""


class FusedNetwork(nn.Module):
    def __init__(self, settings: NetworkSettings, pretrained: bool = False) -> None:
        super().__init__()
        self.settings = settings
        self.backbone = Backbone(settings, pretrained)
        channels, dimensions, parts = self.backbone.channels, settings.dimensions, settings.parts
        self.whole = _projection(channels, dimensions) if settings.global_branch else None
        self.pooling = PartPooling(channels, parts, settings.refined_parts) if parts else None
        self.part = _projection(channels, dimensions) if parts else None
        self.graph = PartGraph(dimensions, parts) if parts and settings.part_graph else None
        self.fusion = Fusion(dimensions) if settings.fusion else None
        self.width = dimensions * (parts + (settings.global_branch and not settings.fusion))
        self.neck = nn.BatchNorm1d(self.width, affine=False)

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    def forward(self, pixels: Tensor, fast: bool = False) -> Outputs:
        """Take [B, H, W, 3] pixels in 0..255. `fast` lets the backbone use bf16; the heads never do."""
        with fast_precision(pixels.device, fast):
            features = self.backbone(pixels)
        features = features.permute(0, 2, 3, 1).float()  # As they lie in memory.
        if self.settings.cubic_pooling:
            features = features**3
        branches, whole, shares = [], None, None
        if self.whole is not None:
            parts = linked = whole = self.whole(self._root(features.mean((1, 2))))[:, None]
            branches.append(whole)
        if self.pooling is not None and self.part is not None:
            pooled, shares = self.pooling(features)
            parts = self.part(self._root(pooled).flatten(0, 1)).unflatten(0, (-1, self.settings.parts))
            linked = parts if self.graph is None else self.graph(parts)
            branches.append(linked)
        fused = torch.cat(branches, 1) if self.fusion is None else self.fusion(linked, branches[0][:, 0])
        return Outputs(self.neck(fused.flatten(1)), parts, linked, whole, shares)

    def _root(self, pooled: Tensor) -> Tensor:
        # ONNX Runtime vectorises these two, and not a fractional power.
        return ((pooled + 1e-6).log() / 3).exp() if self.settings.cubic_pooling else pooled


def _projection(channels: int, dimensions: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(channels, dimensions, bias=False), nn.BatchNorm1d(dimensions))
