"""Decoding and resizing: the one path from a file to pixels, for training and serving alike."""

import io
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from fusereid.errors import ImageError, ImageTooLargeError
from fusereid.model.orientation import turn_of

Pixels = NDArray[np.uint8]
Size = tuple[int, int]
"""Height and width."""

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")
MAX_PIXELS = 16_000_000
MAX_PHOTO_PIXELS = {"JPEG": 52_000_000, "MPO": 52_000_000, "AVIF": 26_000_000, "HEIF": 26_000_000}
"""What phones save may be larger. A JPEG costs least, since it is decoded at a fraction of its size."""
MAX_SIDE = 16_384
MAX_BYTES = 16 * 2**20
MID_GREY = (124, 116, 104)
"""ImageNet's mean colour, which the network sees as zero."""

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def open_image(data: bytes) -> Image.Image:
    """Read the header alone, and refuse what is not a supported picture within the limits."""
    if len(data) > MAX_BYTES:
        raise ImageTooLargeError(f"the file is larger than the limit of {MAX_BYTES // 2**20} MiB")
    image = open_frame(io.BytesIO(data))
    if image.width * image.height > (limit := MAX_PHOTO_PIXELS.get(str(image.format), MAX_PIXELS)):
        raise ImageTooLargeError(
            f"the picture has more than its format's limit of {limit:,} pixels; cut the person out, or shrink it"
        )
    if max(image.size) > MAX_SIDE:  # Stretching a thin sliver would take gigabytes.
        raise ImageTooLargeError(f"a side of the picture is longer than the limit of {MAX_SIDE:,} pixels")
    return image


def open_frame(file: IO[bytes]) -> Image.Image:
    """For a user's own picture, of which only boxes are sent. Pillow's limit is the only one."""
    with _decoding():
        try:
            return Image.open(file, formats=FORMATS)
        except UnidentifiedImageError:
            file.seek(0)
            causes = {b"": "the file is empty", b"\xff\xd8": "the JPEG's header or EXIF is damaged; save it again"}
            cause = causes.get(file.read(2), "not a JPEG, PNG, WebP, BMP, TIFF, HEIC or AVIF picture")
            raise ImageError(cause) from None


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
    """This may return `image` itself."""
    with _decoding():
        image.load()
        turn, image = turn_of(image), _to_rgb(image)
    if turn is not None:
        image = image.transpose(turn)
        image.info.clear()  # Or what is cut from it would be turned again.
    return image


def resize(image: Image.Image, size: Size) -> Pixels:
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def keep_top(pixels: Pixels, share: float) -> Pixels:
    """Stretch the top of a crop to full height, as when a desk or the frame's edge hides the legs."""
    height, width, _ = pixels.shape
    return pixels if share == 1 else resize(Image.fromarray(pixels[: round(height * share)]), (height, width))


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except ImageError, MemoryError:
        raise
    except Image.DecompressionBombError:
        raise ImageTooLargeError("the picture has too many pixels to open; shrink it") from None
    except Exception as error:  # Damaged data makes decoders raise errors of every kind.
        raise ImageError(f"the picture is damaged: {error}") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ImageError("floating-point pixels have no fixed white; save the picture with 8 or 16 bits")
    if image.mode.startswith("I"):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))  # Pillow would clip these to white.
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, MID_GREY), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(grey: NDArray[np.integer]) -> Pixels:
    """Keep the brightness, unless the picture lies in so narrow a band that most of its detail would go."""
    sample = grey.ravel()[:: 1 + grey.size // 2**16]
    low, high = np.percentile(sample, (0.1, 99.9), method="nearest").tolist()  # Sensors have dead and hot pixels.
    step = 2**4 if high < 2**12 else 2**8  # What would be black on a 16-bit scale comes from a 12-bit sensor.
    narrow = high - low < 128 * step and len(np.unique(sample)) > 2 * len(np.unique(sample // step))
    if narrow or low < 0 or high >= 2**16:
        span = max(high - low, 255)
        levels = (grey - np.float32((low + high - span) / 2)) * np.float32(255 / span)
    else:
        levels = grey // step
    pixels: Pixels = levels.clip(0, 255).astype(np.uint8)
    return pixels
