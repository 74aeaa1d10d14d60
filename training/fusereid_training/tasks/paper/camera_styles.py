"""Training the StarGAN on the target's cameras, or taking it from the cache."""

import hashlib
import math
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fusereid.errors import FusereidError
from fusereid.machine.files import replacing
from fusereid.model.features import Integers
from fusereid.model.imaging import Pixels
from fusereid.terminal.console import console, progress_bar
from fusereid.terminal.contact_sheet import contact_sheet
from fusereid_training.loop.trainer import CHECKPOINT_SECONDS
from fusereid_training.recipe import StarGanSettings
from fusereid_training.tasks.paper.stargan import (
    Discriminator,
    Generator,
    discriminator_loss,
    generator_loss,
    to_images,
)

BATCH = 16
MOST_SHOWN = 12


def learn_styles(
    pixels: Pixels, cameras: Integers, settings: StarGanSettings, cache: Path, device: torch.device, seconds: float
) -> Generator:
    """Train for `settings.steps`, or until `seconds` are up. The cache keeps the steps done, for any later run."""
    deadline, count = time.monotonic() + seconds, int(cameras.max()) + 1
    generator, discriminator = Generator(count, settings.width, settings.blocks), Discriminator(count, settings.width)
    pair = nn.ModuleList([generator, discriminator]).to(device)
    digest = hashlib.sha256(settings.model_dump_json().encode() + cameras.tobytes())
    digest.update(pixels.data)
    path = cache / f"{digest.hexdigest()[:16]}.pt"
    cache.mkdir(0o700, parents=True, exist_ok=True)
    done = 0
    if path.exists():
        state = torch.load(path, map_location=device, weights_only=True)
        pair.load_state_dict(state["weights"])
        done = state["steps"]
        console.print(f"Camera styles: {done:,} of {settings.steps:,} steps are in {path}")

    optimisers = [torch.optim.Adam(each.parameters(), betas=(0.5, 0.999), fused=True) for each in pair]
    evenly = torch.from_numpy(1 / np.bincount(cameras)[cameras])
    saved = time.monotonic()
    with progress_bar() as bar:
        for step in bar.track(range(done + 1, settings.steps + 1), description="Camera styles"):
            rows = torch.multinomial(evenly, BATCH, replacement=True).numpy()
            real, own = to_images(torch.from_numpy(pixels[rows]).to(device)), torch.from_numpy(cameras[rows]).to(device)
            wanted = own.roll(1)
            fake = generator(real, wanted)
            rate = settings.learning_rate * min(1, 2 * (1 - (step - 1) / settings.steps))
            _descend(optimisers[1], discriminator_loss(discriminator, real, own, fake), rate)
            _descend(optimisers[0], generator_loss(generator, discriminator, real, own, fake, wanted), rate)
            now = time.monotonic()
            if step == settings.steps or now >= min(deadline, saved + CHECKPOINT_SECONDS):
                with replacing(path) as partial:
                    torch.save({"weights": pair.state_dict(), "steps": step}, partial)
                console.print(f"Camera styles: step {step:,} of {settings.steps:,}")
                saved = now
            if now >= deadline:
                break
    return generator.requires_grad_(False)


def draw_styles(generator: Generator, pixels: Pixels, path: Path) -> None:
    """A real crop at the left of each row, then that crop in each camera's style."""
    styles = torch.arange(min(MOST_SHOWN, generator.styles.num_embeddings), device=generator.styles.weight.device)
    rows = []
    for crop in np.random.default_rng(0).choice(pixels, 8):
        copies = torch.from_numpy(crop).to(styles.device).expand(len(styles), -1, -1, -1)
        rows.append([crop, *generator.redraw(copies, styles).cpu().numpy()])
    contact_sheet(rows).save(path)


def _descend(optimiser: torch.optim.Optimizer, loss: torch.Tensor, rate: float) -> None:
    if not math.isfinite(loss.item()):
        raise FusereidError("stopped: the StarGAN's loss is NaN or infinite; lower stargan.learning_rate")
    (group,) = optimiser.param_groups
    group["lr"] = rate
    optimiser.zero_grad()
    loss.backward(inputs=group["params"])
    optimiser.step()
