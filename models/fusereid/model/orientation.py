"""Which way up a picture is, however odd the rest of its EXIF."""

import struct
from contextlib import suppress

from PIL import Image
from PIL.ExifTags import Base
from PIL.Image import Transpose

_TURNS = {
    2: Transpose.FLIP_LEFT_RIGHT,
    3: Transpose.ROTATE_180,
    4: Transpose.FLIP_TOP_BOTTOM,
    5: Transpose.TRANSPOSE,
    6: Transpose.ROTATE_270,
    7: Transpose.TRANSVERSE,
    8: Transpose.ROTATE_90,
}


def turn_of(image: Image.Image) -> Transpose | None:
    """What sets a loaded image upright. Pillow's `exif_transpose` also rewrites other tags, and fails on odd ones."""
    with suppress(struct.error, SyntaxError, ValueError, TypeError, OverflowError, ZeroDivisionError):
        value = image.getexif().get(Base.Orientation, 1)
        return _TURNS.get(value[0] if isinstance(value, bytes) and value else int(value))
    return None  # Like any viewer, show the picture as it is stored.
