"""Decoding and resizing: the one path from a file to pixels, for training and serving alike."""

import io
import struct
from contextlib import closing

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fusereid.errors import ImageError, ImageTooLargeError

Pixels = NDArray[np.uint8]
Size = tuple[int, int]
"""Height and width."""

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
MAX_PIXELS = 16_000_000
MAX_SIDE = 16_384
MAX_BYTES = 16 * 2**20
MID_GREY = (124, 116, 104)
"""ImageNet's mean colour, which the network sees as zero."""

# What Pillow's decoders raise on damaged data.
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, TypeError, OverflowError, struct.error)


def open_image(data: bytes) -> Image.Image:
    """Read the header alone, and refuse what is not a supported picture within the limits."""
    if len(data) > MAX_BYTES:
        raise ImageTooLargeError(f"the file is larger than the limit of {MAX_BYTES // 2**20} MiB")
    too_large = ImageTooLargeError(f"the picture has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        cause = "not a JPEG, PNG, WebP, BMP or TIFF picture" if data else "the file is empty"
        raise ImageError(cause) from None
    except _DAMAGE as error:
        raise ImageError(f"the picture is damaged: {error}") from error
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    if max(image.size) > MAX_SIDE:  # Stretching a thin sliver would take gigabytes.
        raise ImageTooLargeError(f"a side of the picture is longer than the limit of {MAX_SIDE:,} pixels")
    return image


def media_type(data: bytes) -> str:
    name = str(open_image(data).format).lower()
    return f"image/{'jpeg' if name == 'mpo' else name}"  # Pillow's name for a JPEG with a second picture.


def decode(data: bytes, size: Size) -> Pixels:
    """Return the picture upright, in RGB, as [height, width, 3]."""
    return pixels_of(open_image(data), size)


def pixels_of(image: Image.Image, size: Size) -> Pixels:
    """Finish decoding what `open_image` began. It uses the image up, to free its full-size pixels."""
    with closing(image):
        # A large JPEG is decoded at a fraction of its size. The box is square because EXIF may turn it.
        image.draft(None, (max(size), max(size)))
        return resize(upright_rgb(image), size)


def upright_rgb(image: Image.Image) -> Image.Image:
    """This may change `image`, or return it."""
    try:
        ImageOps.exif_transpose(image, in_place=True)
        return _to_rgb(image)
    except _DAMAGE as error:
        raise ImageError(f"the picture is damaged: {error}") from error


def resize(image: Image.Image, size: Size) -> Pixels:
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def keep_top(pixels: Pixels, share: float) -> Pixels:
    """Stretch the top of a crop to full height, as when a desk or the frame's edge hides the legs."""
    height, width, _ = pixels.shape
    return pixels if share == 1 else resize(Image.fromarray(pixels[: round(height * share)]), (height, width))


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ImageError("floating-point pixels have no fixed white; save the picture with 8 or 16 bits")
    if image.mode.startswith("I"):
        # Pillow would clip these to white. What would be black on a 16-bit scale comes from a 12-bit sensor.
        values = np.asarray(image).clip(0, 2**16 - 1)
        image = Image.fromarray((values >> (4 if values.max() < 2**12 else 8)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, MID_GREY), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
