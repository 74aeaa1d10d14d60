import contextlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fusereid.errors import ImageError, ImageTooLargeError
from fusereid.model.imaging import FORMATS, MAX_BYTES, MID_GREY, decode, media_type
from saved_pictures import CLEAN, GREY_FORMS, SAVED_FORMS, save

SIZE = (128, 64)


def difference(data, image):
    return np.abs(decode(data, SIZE) - np.asarray(image.convert("RGB"), int)).mean()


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
    ],
    ids=["empty", "eps", "gif", "truncated", "float"],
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


def test_too_many_bytes_are_refused():
    with pytest.raises(ImageTooLargeError, match="16 MiB"):
        decode(save(CLEAN, "JPEG") + bytes(MAX_BYTES), SIZE)


def test_a_phone_jpeg_with_a_second_picture_is_a_jpeg():
    assert media_type(SAVED_FORMS["mpo"]) == "image/jpeg"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", FORMATS)
@given(damage=st.lists(st.tuples(st.integers(0, 200), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_gives_a_picture_or_an_image_error(form, damage):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = io.BytesIO(save(CLEAN, form, exif=exif)).getbuffer()
    for position, value in damage:
        data[position] = value
    with contextlib.suppress(ImageError):
        assert decode(bytes(data), SIZE).shape == (*SIZE, 3)
