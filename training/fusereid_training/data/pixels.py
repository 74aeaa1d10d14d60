"""Crops decoded once and kept in memory: 55 KB each at 192×96."""

from collections.abc import Sequence

import numpy as np

from fusereid.console import progress_bar
from fusereid.crop import Crop
from fusereid.errors import ImageError
from fusereid.imaging import Pixels, Size

MOST_NAMED = 20


def load_pixels(crops: Sequence[Crop], size: Size) -> Pixels:
    """Return [crops, height, width, 3], or name the files that cannot be read, all in one go."""
    pixels = np.empty((len(crops), *size, 3), np.uint8)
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
