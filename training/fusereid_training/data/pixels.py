"""Crops decoded once: 25 KB each at 128×64."""

import math
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fusereid.datasets.crop import Crop
from fusereid.errors import FusereidError, ImageError
from fusereid.model.imaging import Pixels, Size
from fusereid.terminal.console import progress_bar

MOST_NAMED = 20
MOST_IN_MEMORY = 2**30


def load_pixels(crops: Sequence[Crop], size: Size, beside: Path = Path()) -> Pixels:
    """Return [crops, height, width, 3], or name the files that cannot be read, all in one go."""
    pixels = _room_for((len(crops), *size, 3), beside)
    faults = []
    with progress_bar() as bar:
        for row, crop in enumerate(bar.track(crops, description="Decoding")):
            try:
                pixels[row] = crop.pixels(size)
            except ImageError as error:
                faults.append(str(error))
    if faults:
        raise ImageError("\n".join([f"{len(faults)} of the crops cannot be read:", *faults[:MOST_NAMED]]))
    return pixels


def _room_for(shape: tuple[int, ...], beside: Path) -> Pixels:
    """Past `MOST_IN_MEMORY`, a file on the disk of `beside`. It has no name, so it goes when the process does."""
    if (needed := math.prod(shape)) <= MOST_IN_MEMORY:
        return np.empty(shape, np.uint8)
    folder = next(path for path in (beside.resolve(), *beside.resolve().parents) if path.is_dir())
    if shutil.disk_usage(folder).free < needed:
        raise FusereidError(f"the decoded crops need {needed / 1e9:.1f} GB of free space in {folder}")
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.asarray(np.memmap(file, np.uint8, "w+", shape=shape))
