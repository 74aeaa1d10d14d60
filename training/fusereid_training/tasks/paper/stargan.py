"""A slim StarGAN (Choi et al., 2018) that redraws a crop in another camera's style (CamStyle; Zhong et al., 2018).

So that it trains on a CPU in minutes, it is narrow, it adds a change to its input in place of drawing afresh, and
its adversarial loss is least squares, which needs no gradient penalty.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fusereid_training.loop.precision import fast_precision

CYCLE, IDENTITY = 10, 5


class Generator(nn.Module):
    def __init__(self, cameras: int, width: int, blocks: int) -> None:
        super().__init__()
        wide = 4 * width
        self.down = nn.Sequential(_halving(3, 2 * width), _halving(2 * width, wide))
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.GroupNorm(4, wide), nn.Conv2d(wide, wide, 3, padding=1), nn.ReLU()) for _ in range(blocks)
        )
        self.styles = nn.Embedding(cameras, 2 * wide * blocks)
        nn.init.normal_(self.styles.weight, std=0.3)
        self.up = nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(wide, width, 3, padding=1), nn.ReLU())
        self.change = nn.Conv2d(width, 6, 3, padding=1)
        nn.init.zeros_(self.change.weight)

    def forward(self, images: Tensor, cameras: Tensor) -> Tensor:
        """[B, 3, H, W] in −1..1. The change is a gain and an offset for each pixel."""
        styles = self.styles(cameras).view(len(images), len(self.blocks), 2, -1, 1, 1)
        with fast_precision(images.device, True):
            features = self.down(images)
            for number, block in enumerate(self.blocks):
                features = features + block(features * (1 + styles[:, number, 0]) + styles[:, number, 1])
            change = self.change(self.up(features))
        gain, offset = functional.interpolate(change.float(), images.shape[2:], mode="bilinear").chunk(2, 1)
        return images * (1 + gain) + offset

    @torch.no_grad()
    def redraw(self, pixels: Tensor, cameras: Tensor) -> Tensor:
        """[B, H, W, 3] bytes, in and out."""
        return ((self.forward(to_images(pixels), cameras) + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1)


class Discriminator(nn.Module):
    def __init__(self, cameras: int, width: int) -> None:
        super().__init__()
        widths = (3, width, 2 * width, 4 * width, 8 * width)
        self.layers = nn.Sequential(
            *map(_halving, widths[:-1], widths[1:], strict=True), nn.Conv2d(widths[-1], 1 + cameras, 3, padding=1)
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """How real each patch looks, and logits of which camera took the crop."""
        with fast_precision(images.device, True):
            scores = self.layers(images)
        return scores[:, 0].float(), scores[:, 1:].float().mean((2, 3))


def to_images(pixels: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2) / 127.5 - 1


def discriminator_loss(discriminator: Discriminator, real: Tensor, cameras: Tensor, fake: Tensor) -> Tensor:
    realness, logits = discriminator.forward(real)
    fooled, _ = discriminator.forward(fake.detach())
    return (realness - 1).square().mean() + fooled.square().mean() + functional.cross_entropy(logits, cameras)


def generator_loss(
    generator: Generator, discriminator: Discriminator, real: Tensor, cameras: Tensor, fake: Tensor, wanted: Tensor
) -> Tensor:
    """Look real, look like the wanted camera, turn back into the original, and leave its own camera's alone."""
    realness, logits = discriminator.forward(fake)
    unchanged = ((fake - real).abs().mean((1, 2, 3)) * (wanted == cameras)).mean()
    cycle = functional.l1_loss(generator(fake, cameras), real)
    return (
        (realness - 1).square().mean() + functional.cross_entropy(logits, wanted) + CYCLE * cycle + IDENTITY * unchanged
    )


def _halving(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(before, after, 4, 2, 1), nn.LeakyReLU(0.1))
