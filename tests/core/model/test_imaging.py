import contextlib
import functools
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fusereid.errors import ImageError, ImageTooLargeError
from fusereid.model.imaging import FORMATS, MAX_BYTES, MID_GREY, decode, media_type
from saved_pictures import CLEAN, GREY_FORMS, SAVED_FORMS, exif_of, save

SIZE = (128, 64)
HEIC = Path(__file__).with_name("turned.heic").read_bytes()
"""Red over blue, stored on its side as a phone stores it."""


def difference(data, image):
    return np.abs(decode(data, SIZE) - np.asarray(image.convert("RGB"), int)).mean()


@pytest.mark.filterwarnings("ignore:Tag data larger than file")
@pytest.mark.parametrize("name", SAVED_FORMS)
def test_a_saved_picture_decodes_like_the_clean_one(name):
    assert difference(SAVED_FORMS[name], CLEAN) < 4


@pytest.mark.parametrize("name", GREY_FORMS)
def test_grey_of_any_depth_decodes_like_8_bit_grey(name):
    assert difference(GREY_FORMS[name], CLEAN.convert("L")) < 1


def test_colour_hidden_under_alpha_stays_hidden():
    hidden = Image.new("RGBA", (64, 128), (255, 0, 0, 0))
    assert (decode(save(hidden, "PNG"), SIZE) == MID_GREY).all()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not a JPEG"),
        (save(CLEAN, "GIF"), "not a JPEG"),
        (save(CLEAN, "JPEG")[:-300], "truncated"),
        (save(CLEAN.convert("F"), "TIFF"), "floating-point"),
        (save(CLEAN, "JPEG")[:40], "damaged"),
    ],
    ids=["empty", "eps", "gif", "truncated", "float", "header"],
)
def test_a_bad_picture_is_refused_with_its_cause(data, cause):
    with pytest.raises(ImageError, match=cause):
        decode(data, SIZE)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [4001, 10_000, 14_000])
def test_too_many_pixels_are_refused_from_the_header_alone(side):
    header = save(Image.new("1", (side, side)), "PNG")[:100]
    with pytest.raises(ImageTooLargeError, match="pixels"):
        decode(header, SIZE)


def test_a_sliver_is_refused():
    with pytest.raises(ImageTooLargeError, match="a side"):
        decode(save(Image.new("1", (1, 1_000_000)), "PNG"), SIZE)


def test_a_dark_16_bit_picture_stays_dark():
    assert (decode(save(Image.new("I;16", (8, 8), 40 * 257), "PNG"), SIZE) == 40).all()


@pytest.mark.parametrize(("floor", "gain"), [(30_000, 7), (0, 1), (0, 4), (9000, 2)])
def test_16_bit_grey_in_a_narrow_band_keeps_its_detail(floor, gain):
    grey = np.asarray(CLEAN.convert("L"))
    band = grey.astype(np.uint16) * gain + floor
    band[0, :2] = 0, 2**16 - 1
    decoded = decode(save(Image.fromarray(band), "PNG"), SIZE)[1:, :, 0]
    assert len(np.unique(decoded)) > 0.9 * len(np.unique(grey))
    assert np.corrcoef(decoded.ravel(), grey[1:].ravel())[0, 1] > 0.999


def test_heic_is_read_upright():
    assert np.abs(decode(HEIC, SIZE)[[10, -10], 32].astype(int) - [(200, 30, 30), (30, 30, 200)]).max() < 8
    assert media_type(HEIC) == "image/heif"


def test_a_50_megapixel_jpeg_is_read_whole():
    assert (decode(save(Image.new("L", (8192, 6144), 90), "JPEG"), SIZE) == 90).all()


def test_too_many_bytes_are_refused():
    with pytest.raises(ImageTooLargeError, match="16 MiB"):
        decode(save(CLEAN, "JPEG") + bytes(MAX_BYTES), SIZE)


def test_a_phone_jpeg_with_a_second_picture_is_a_jpeg():
    assert media_type(SAVED_FORMS["mpo"]) == "image/jpeg"


@functools.cache
def _whole(form):
    return HEIC if form == "HEIF" else save(CLEAN, form, exif=exif_of())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", FORMATS)
@given(damage=st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_gives_a_picture_or_an_image_error(form, damage):
    data = io.BytesIO(_whole(form)).getbuffer()
    for position, value in damage:
        data[position] = value
    with contextlib.suppress(ImageError):
        assert decode(bytes(data), SIZE).shape == (*SIZE, 3)
