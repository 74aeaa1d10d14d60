"""Running the torch network over many crops."""

import torch
from torch import Tensor

from fusereid.model.imaging import Pixels
from fusereid_training.loop import distributed
from fusereid_training.network.fused import FusedNetwork

BATCH = 64


@torch.no_grad()
def describe_crops(network: FusedNetwork, pixels: Pixels) -> tuple[Tensor, Tensor]:
    """Unit descriptors [N, width] and unit parts [N, P, D], on the CPU. Under torchrun, each process does a share."""
    network.eval()
    descriptors = torch.zeros(len(pixels), network.width)
    parts = torch.zeros(len(pixels), max(network.settings.parts, 1), network.settings.dimensions)
    for start in range(0, len(pixels), BATCH)[distributed.rank() :: distributed.processes()]:
        rows = slice(start, start + BATCH)
        outputs = network(torch.from_numpy(pixels[rows]).to(network.device), fast=True)
        descriptors[rows] = torch.nn.functional.normalize(outputs.descriptor, dim=-1)
        parts[rows] = torch.nn.functional.normalize(outputs.parts, dim=-1)
    return distributed.summed(descriptors), distributed.summed(parts)
