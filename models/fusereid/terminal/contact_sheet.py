"""Crops laid out in rows, as one picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from fusereid.model.imaging import Pixels


def contact_sheet(rows: Sequence[Sequence[Pixels] | Pixels]) -> Image.Image:
    height, width = (side + 4 for side in rows[0][0].shape[:2])
    sheet = Image.new("RGB", (width * max(map(len, rows)), height * len(rows)), "white")
    for down, row in enumerate(rows):
        for across, crop in enumerate(row):
            sheet.paste(Image.fromarray(crop), (across * width + 2, down * height + 2))
    return sheet


def framed(crop: Pixels, colour: str) -> Pixels:
    image = Image.fromarray(crop)
    ImageDraw.Draw(image).rectangle((0, 0, image.width - 1, image.height - 1), outline=colour, width=3)
    return np.asarray(image)


def captioned(crop: Pixels, *lines: str) -> Pixels:
    """With room for three lines underneath."""
    image = Image.fromarray(np.pad(crop, ((0, 44), (0, 0), (0, 0)), constant_values=255))
    ImageDraw.Draw(image).text((1, len(crop) + 1), "\n".join(lines), "black", spacing=2, font_size=11)
    return np.asarray(image)
