"""One drawn crop, as cameras and editors save it."""

import io

import numpy as np
from PIL import Image

from fusereid.datasets.drawn import draw_person

CLEAN = draw_person(3, 0)
_GREY = np.asarray(CLEAN.convert("L")).astype(np.uint16)


def save(image, form, **options):
    file = io.BytesIO()
    image.save(file, form, **options)
    return file.getvalue()


def _turned(form, image=CLEAN):
    exif = Image.Exif()
    exif[0x0112] = 6
    return save(
        image.transpose(Image.Transpose.ROTATE_90), form, exif=exif, **({} if form == "TIFF" else {"quality": 95})
    )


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
    **{f"turned {form}": _turned(form) for form in ("JPEG", "PNG", "WEBP", "TIFF")},
}
GREY_FORMS = {
    "8-bit": save(CLEAN.convert("L"), "PNG"),
    "with alpha": save(CLEAN.convert("LA"), "PNG"),
    "16-bit png": save(Image.fromarray(_GREY * 257), "PNG"),
    "16-bit big-endian tiff": save(Image.fromarray((_GREY * 257).astype(">u2")), "TIFF"),
    "12 bits in 16": save(Image.fromarray(_GREY * 16), "TIFF"),
}
