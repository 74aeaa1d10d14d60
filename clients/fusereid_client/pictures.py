"""Whatever a caller holds a picture as, turned into files to upload."""

import io
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fusereid.datasets.crop import Crop, naming
from fusereid.errors import ImageError
from fusereid.model.imaging import open_frame, upright_rgb
from fusereid_client.boxes import Boxes, BoxFormat, Classes, corners

Picture = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
Pictures = Picture | Sequence[Picture]
Channels = Literal["rgb", "bgr"]
LONGEST_SIDE = 2048
"""Of pixels that are sent. It is far more than a model reads, and keeps a photo's box within the server's limits."""


class File(NamedTuple):
    name: str
    data: bytes


def listed(
    pictures: Pictures,
    boxes: Boxes | None,
    channels: Channels | None,
    box_format: BoxFormat | None,
    classes: Classes | None = None,
) -> list[Picture | None]:
    """One picture for each crop: those given, or the boxes cut out of a frame, with None for a box passed over."""
    if isinstance(pictures, np.ndarray) and pictures.ndim == 4:
        pictures = list(pictures)
    many: Sequence[Any] = (
        [pictures] if isinstance(pictures, str | bytes) or not isinstance(pictures, Sequence) else pictures
    )
    if boxes is None:
        if any(each is None for each in many):
            raise ImageError("a picture is None, as when OpenCV could not read one")
        return list(many)
    if len(many) != 1:
        raise ImageError(f"boxes are cut from one frame, and {len(many)} were given")
    frame = _as_image(many[0], channels)
    return [box and frame.crop(box) for box in corners(boxes, frame.size, box_format, classes)]


def as_file(picture: Picture, channels: Channels | None) -> File:
    """Files and bytes go as they are. Pixels become a JPEG that is fine enough to rank as they would."""
    if isinstance(picture, bytes):
        return File("bytes", picture)
    if isinstance(picture, str | os.PathLike):
        return File(Path(picture).name.encode(errors="replace").decode(), Crop(Path(picture), "").read())
    image = _as_image(picture, channels)
    image.reduce(math.ceil(max(image.size) / LONGEST_SIDE)).save(
        encoded := io.BytesIO(), "JPEG", quality=95, subsampling=0, comment=b""
    )
    return File("pixels", encoded.getvalue())


def _as_image(picture: Picture, channels: Channels | None) -> Image.Image:
    if isinstance(picture, np.ndarray):
        picture = _from_array(picture, channels)
    elif isinstance(picture, Image.Image):
        picture = picture.copy()
    elif isinstance(picture, bytes):
        picture = open_frame(io.BytesIO(picture))
    elif isinstance(picture, str | os.PathLike):
        with naming(Path(picture)):
            return _as_image(Path(picture).read_bytes(), channels)
    else:
        raise TypeError(f"a picture is a path, bytes, a PIL image or a NumPy array, not {type(picture).__name__}")
    if not min(picture.size):
        raise ImageError("the picture has no pixels")
    return upright_rgb(picture)


def _from_array(pixels: NDArray[Any], channels: Channels | None) -> Image.Image:
    if pixels.dtype != np.uint8 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        raise ImageError(f"an array must be uint8 [height, width, 3], and this is {pixels.dtype} {list(pixels.shape)}")
    if pixels.ndim == 2:
        return Image.fromarray(pixels)
    if channels not in ("rgb", "bgr"):
        raise ImageError('say which order an array\'s colours are in: channels="bgr" (as from OpenCV) or "rgb"')
    if channels == "rgb" or not pixels.size:
        return Image.fromarray(pixels)
    modes = ("RGB", "BGR") if pixels.shape[2] == 3 else ("RGBA", "BGRA")
    return Image.frombuffer(modes[0], pixels.shape[1::-1], np.ascontiguousarray(pixels), "raw", modes[1], 0, 1)
