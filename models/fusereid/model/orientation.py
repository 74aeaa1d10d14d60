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
        value = _plain_entry(image.info.get("exif", b"")) or image.getexif().get(Base.Orientation, 1)
        return _TURNS.get(value[0] if isinstance(value, bytes) and value else int(value))
    return None  # Like any viewer, show the picture as it is stored.


def _plain_entry(exif: bytes) -> int | None:
    """Pillow stops at a tag that points outside the data, and would miss an orientation that comes after it."""
    exif = exif.removeprefix(b"Exif\0\0")
    if order := {b"II": "<", b"MM": ">"}.get(exif[:2]):
        (start,) = struct.unpack_from(f"{order}I", exif, 4)
        for entry in range(*struct.unpack_from(f"{order}H", exif, start)):
            tag, kind, count, value = struct.unpack_from(f"{order}HHIH", exif, start + 2 + 12 * entry)
            if tag == Base.Orientation:
                return int(value) if (kind, count) == (3, 1) else None
    return None
