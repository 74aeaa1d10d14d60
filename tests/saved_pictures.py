"""One drawn crop, as cameras and editors save it."""

import io
import struct

import numpy as np
from PIL import Image

from fusereid.datasets.drawn import draw_person

CLEAN = draw_person(3, 0)
TURN = (0x0112, 3, 1, 6)
_GREY = np.asarray(CLEAN.convert("L")).astype(np.uint16)


def save(image, form, **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def exif_of(*entries):
    """Raw EXIF from tags, types, counts and values or offsets. The rational 6/1 lies at offset 8."""
    table = b"".join(struct.pack("<HHII", *entry) for entry in entries or [TURN])
    return b"Exif\0\0II*\0" + struct.pack("<IIIH", 16, 6, 1, len(table) // 12) + table + bytes(4)


def _turned(form, image=CLEAN, *entries):
    options = {} if form == "TIFF" else {"quality": 95}
    return save(image.transpose(Image.Transpose.ROTATE_90), form, exif=exif_of(*entries), **options)


SAVED_FORMS = {
    "png": save(CLEAN, "PNG"),
    "bmp": save(CLEAN, "BMP"),
    "webp": save(CLEAN, "WEBP", quality=95),
    "tiff lzw": save(CLEAN, "TIFF", compression="tiff_lzw"),
    "progressive": save(CLEAN, "JPEG", quality=95, progressive=True),
    "mpo": save(CLEAN, "MPO", quality=95, save_all=True, append_images=[CLEAN.rotate(180)]),
    "cmyk jpeg": save(CLEAN.convert("CMYK"), "JPEG", quality=95),
    "cmyk tiff": save(CLEAN.convert("CMYK"), "TIFF"),
    "palette": save(CLEAN.quantize(256), "PNG"),
    "alpha": save(CLEAN.convert("RGBA"), "PNG"),
    "large and turned": _turned("JPEG", CLEAN.resize((1024, 2048), Image.Resampling.LANCZOS)),
    **{f"turned {form}": _turned(form) for form in ("JPEG", "PNG", "WEBP", "TIFF", "AVIF")},
    "software as a rational": _turned("JPEG", CLEAN, TURN, (0x0131, 5, 1, 8)),
    "resolution as text": _turned("JPEG", CLEAN, TURN, (0x011A, 2, 2, ord("x"))),
    "a make that points nowhere": _turned("JPEG", CLEAN, (0x010F, 2, 50, 9999), TURN),
    "orientation as text": _turned("JPEG", CLEAN, (0x0112, 2, 2, ord("6"))),
    "orientation as a byte": _turned("JPEG", CLEAN, (0x0112, 1, 1, 6)),
    "orientation as a rational": _turned("JPEG", CLEAN, (0x0112, 5, 1, 8)),
    "orientation out of range": save(CLEAN, "JPEG", quality=95, exif=exif_of((0x0112, 3, 1, 9))),
    "exif that is none": save(CLEAN, "PNG", exif=b"Exif\0\0nonsense"),
}
GREY_FORMS = {
    "8-bit": save(CLEAN.convert("L"), "PNG"),
    "with alpha": save(CLEAN.convert("LA"), "PNG"),
    "16-bit png": save(Image.fromarray(_GREY * 257), "PNG"),
    "16-bit big-endian tiff": save(Image.fromarray((_GREY * 257).astype(">u2")), "TIFF"),
    "12 bits in 16": save(Image.fromarray(_GREY * 16), "TIFF"),
}
