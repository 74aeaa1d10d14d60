"""Augmentation of a whole batch at once, on its device."""

import torch
from torch import Tensor
from torch.nn import functional

from fusereid.model.imaging import MID_GREY
from fusereid_training.recipe import AugmentationSettings

MOST_CUT = 0.4


def augment(pixels: Tensor, settings: AugmentationSettings) -> Tensor:
    """[B, H, W, 3] bytes → floats in 0..255: flipped, moved, recoloured and partly hidden."""
    grey = torch.tensor(MID_GREY, dtype=torch.float32, device=pixels.device)
    images = _move(pixels.permute(0, 3, 1, 2).float(), settings).permute(0, 2, 3, 1)
    count = len(images)
    brightness, contrast = 1 + _between(-settings.colour, settings.colour, images, 2, count, 1, 1, 1)
    gain = brightness * (1 + _between(-settings.colour, settings.colour, images, count, 1, 1, 3) / 3)
    images = torch.addcmul(grey * (1 - contrast) * gain, images, contrast * gain).clamp_(0, 255)
    return torch.where(_rectangles(images, settings.erase)[..., None], grey, images)


def with_twins(pixels: Tensor, people: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Swap red and blue in all crops of a share of the people. Person n becomes 2n, or 2n + 1 if swapped."""
    drawn, person = people.unique(return_inverse=True)
    swapped = (_between(0, 1, pixels, len(drawn)) < share)[person]
    return torch.where(swapped[:, None, None, None], pixels.flip(-1), pixels), 2 * people + swapped


def _between(low: float, high: float, like: Tensor, *shape: int) -> Tensor:
    return torch.empty(shape, device=like.device).uniform_(low, high)


def _move(images: Tensor, settings: AugmentationSettings) -> Tensor:
    count = len(images)
    zoom, across, down = _between(-settings.shift, settings.shift, images, 3, count)
    stretch = _between(-settings.stretch, settings.stretch, images, count)
    lost = _between(0, MOST_CUT, images, count) * (_between(0, 1, images, count) < settings.cut)
    affine = images.new_zeros(count, 2, 3)
    affine[:, 0, 0] = (1 + zoom) * (1 + stretch) * torch.where(_between(0, 1, images, count) < 0.5, -1, 1)
    affine[:, 1, 1] = 1 + zoom - lost
    affine[:, 0, 2] = 3 * across  # The grid spans two units, and a crop is narrow.
    affine[:, 1, 2] = 1.5 * down - lost
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    # Bilinear sampling would leave every training crop softer than those met in use.
    return functional.grid_sample(images, grid, "bicubic", padding_mode="border", align_corners=False)


def _rectangles(images: Tensor, chance: float) -> Tensor:
    """Random erasing (Zhong et al., 2020), as a [B, H, W] mask."""
    count, height, width, _ = images.shape

    def span(length: int, low: float, high: float) -> Tensor:
        extent = _between(low, high, images, count, 1)
        start = _between(0, 1, images, count, 1) * (1 - extent)
        place = torch.linspace(0, 1, length, device=images.device)
        return (place >= start) & (place < start + extent)

    chosen = _between(0, 1, images, count, 1, 1) < chance
    return chosen & span(height, 0.1, 0.5)[:, :, None] & span(width, 0.25, 0.9)[:, None, :]
