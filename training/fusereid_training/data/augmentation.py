"""Augmentation of a whole batch at once, on its device: crops as cameras, detectors and trackers give them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fusereid.model.imaging import MID_GREY
from fusereid_training.recipe import AugmentationSettings

MOST_CUT = 0.4
MOST_LOOSE = 0.55
"""The most that a loose box adds to a crop's width or height."""
BARS = (0, 114, 128, 255)
"""The greys that letterboxing pads with."""


class Views(NamedTuple):
    pixels: Tensor
    """[B, H, W, 3] floats in 0..255."""
    spans: Tensor
    """[B, 2]: where each view's top and bottom edges lie in its crop, whose own are at 0 and 1."""


def augment(pixels: Tensor, settings: AugmentationSettings) -> Views:
    """Take [B, H, W, 3] bytes. The steps come in the order in which they befall a real crop."""
    images = pixels.float()
    rows = _some(images, settings.covered)
    images[rows] = _covered(images[rows], images[rows - len(images) // 2])
    images = _recoloured(images, settings.colour)
    rows = _some(images, settings.dim)
    images[rows] = _dimmed(images[rows])
    images, spans = _framed(images, settings)
    rows = _some(images, settings.erase)
    images[rows] = _erased(images[rows])
    rows = _some(images, settings.drawn_on)
    images[rows] = _drawn_on(images[rows])
    return Views(images.clamp_(0, 255), spans)


def with_twins(pixels: Tensor, people: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Swap red and blue in all crops of a share of the people. Person n becomes 2n, or 2n + 1 if swapped."""
    drawn, person = people.unique(return_inverse=True)
    swapped = (_between(0, 1, drawn) < share).flatten()[person]
    return torch.where(swapped[:, None, None, None], pixels.flip(-1), pixels), 2 * people + swapped


def _covered(images: Tensor, others: Tensor) -> Tensor:
    """The middle of another crop, as someone who stands in front: lower, and to one side."""
    down, across = _places(images)
    lower, aside = _between(0, 0.5, images), _between(0.3, 0.6, images) * _sign(images)
    front = _sampled(others, down - lower, across - aside)
    oval = ((down - lower - 0.6) / 0.6) ** 2 + ((across - aside - 0.5) / 0.36) ** 2 < 1
    return torch.where(oval, front, images)


def _recoloured(images: Tensor, most: float) -> Tensor:
    brightness, contrast = (1 + _between(-most, most, images) for _ in range(2))
    gain = brightness * (1 + _between(-most, most, images, 3) / 3)
    return torch.addcmul(images.new_tensor(MID_GREY) * (1 - contrast) * gain, images, contrast * gain).clamp_(0, 255)


def _dimmed(images: Tensor) -> Tensor:
    """Less light, of some colour, and a sensor's noise."""
    light = _between(0.4, 1, images) * _between(0.75, 1.2, images, 3)
    noise = _between(0, 4, images) * torch.randn_like(images)
    return 255 * light * (images / 255) ** _between(0.9, 1.5, images) + noise


def _framed(images: Tensor, settings: AugmentationSettings) -> Views:
    """Flipped, moved and scaled, and perhaps cut off, loose or letterboxed."""
    chances = (settings.cut, settings.loose, settings.letterboxed)
    cut, loose, boxed = (_between(0, 1, images) < chance for chance in chances)
    zoom, right, lower = (_between(-settings.shift, settings.shift, images) for _ in range(3))
    above, below, before, after = (loose * _between(0, MOST_LOOSE / 2, images) for _ in range(4))
    below = torch.where(cut, -_between(0, MOST_CUT, images), below)
    top, bottom = 0.75 * lower - zoom / 2 - above, 1 + 0.75 * lower + zoom / 2 + below
    width = (1 + zoom) * (1 + _between(-settings.stretch, settings.stretch, images)) + before + after

    down, across = _places(images)
    # A square around a standing person is two to three times as wide. Some pad on one side alone.
    padding = boxed * _between(0.2, 1.8, images)
    across = across * (1 + padding) - padding * torch.where(_between(0, 1, images) < 0.8, 0.5, 0)
    bars = (across < 0) | (across > 1)
    down = torch.lerp(top, bottom, down)
    across = 0.5 + 1.5 * right + (after - before) / 2 + (across - 0.5) * width * _sign(images)
    # What lay around the crop is unknown. Its edge is drawn out, or for half of the loose crops, mirrored.
    mirrored = loose & (_sign(images) > 0)
    down, across = (torch.where(mirrored, each, each.clamp(0, 1)) for each in (down, across))
    grey = images.new_tensor(BARS)[_between(0, len(BARS), images).long()]
    return Views(torch.where(bars, grey, _sampled(images, down, across)), torch.cat([top, bottom], 1).flatten(1))


def _erased(images: Tensor) -> Tensor:
    """Random erasing (Zhong et al., 2020)."""
    height, width = _between(0.1, 0.5, images), _between(0.25, 0.9, images)
    top, left = (_between(0, 1, images) * (1 - extent) for extent in (height, width))
    return torch.where(_box(images, top, left, top + height, left + width), images.new_tensor(MID_GREY), images)


def _drawn_on(images: Tensor) -> Tensor:
    """A tracker's box in a strong colour, mostly with a label on its top edge. Specks stand for the text."""
    top, left, low, right = (_between(-0.03, most, images).clamp(min=0) for most in (0.05, 0.08, 0.05, 0.08))
    line = _between(0.015, 0.08, images)
    box = _box(images, top, left, 1 - low, 1 - right)
    box &= ~_box(images, top + line / 2, left + line, 1 - low - line / 2, 1 - right - line)
    label = _box(images, top, left, top + _between(0.05, 0.16, images), _between(0.4, 1.1, images))
    label &= _between(0, 1, images) < 0.7
    text = label & (torch.rand_like(images[..., :1]) < _between(0, 0.3, images))
    images = torch.where(box | label, _between(-255, 510, images, 3), images)
    return torch.where(text, 255 * _sign(images), images)


def _sampled(images: Tensor, down: Tensor, across: Tensor) -> Tensor:
    grid = torch.cat(torch.broadcast_tensors(2 * across - 1, 2 * down - 1), -1)
    # Bilinear sampling would leave every training crop softer than those met in use.
    sampled = functional.grid_sample(images.permute(0, 3, 1, 2), grid, "bicubic", "reflection", align_corners=False)
    return sampled.permute(0, 2, 3, 1)


def _box(images: Tensor, top: Tensor, left: Tensor, bottom: Tensor, right: Tensor) -> Tensor:
    down, across = _places(images)
    return ((down >= top) & (down < bottom)) & ((across >= left) & (across < right))


def _places(images: Tensor) -> tuple[Tensor, Tensor]:
    """The pixels' centres from 0 to 1, down as [H, 1, 1] and across as [W, 1]."""
    down, across = ((torch.arange(length, device=images.device) + 0.5) / length for length in images.shape[1:3])
    return down[:, None, None], across[:, None]


def _some(images: Tensor, chance: float) -> Tensor:
    return (_between(0, 1, images) < chance).flatten().nonzero()[:, 0]


def _sign(images: Tensor) -> Tensor:
    return torch.where(_between(0, 1, images) < 0.5, -1.0, 1.0)


def _between(low: float, high: float, images: Tensor, channels: int = 1) -> Tensor:
    """A random value for each image, as [B, 1, 1, channels]."""
    return torch.empty(len(images), 1, 1, channels, device=images.device).uniform_(low, high)
