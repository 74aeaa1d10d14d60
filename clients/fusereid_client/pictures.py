"""Whatever a caller holds a picture as, turned into files to upload."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from fusereid.datasets.crop import Crop
from fusereid.errors import ImageError
from fusereid.model.imaging import open_image, upright_rgb

Picture = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
Pictures = Picture | Sequence[Picture]
Channels = Literal["rgb", "bgr"]


class File(NamedTuple):
    name: str
    data: bytes


def listed(pictures: Pictures, boxes: ArrayLike | None, channels: Channels | None) -> list[Picture]:
    """One picture for each crop: those given, or the boxes cut out of a frame."""
    if isinstance(pictures, np.ndarray) and pictures.ndim == 4:
        pictures = list(pictures)
    many: Sequence[Any] = (
        [pictures] if isinstance(pictures, str | bytes) or not isinstance(pictures, Sequence) else pictures
    )
    if boxes is None:
        return list(many)
    if len(many) != 1:
        raise ImageError(f"boxes are cut from one frame, and {len(many)} were given")
    return list(_cut(_as_image(many[0], channels), boxes))


def as_file(picture: Picture, channels: Channels | None) -> File:
    """Files and bytes go as they are. Pixels become a JPEG that is fine enough to rank as they would."""
    if isinstance(picture, bytes):
        return File("bytes", picture)
    if isinstance(picture, str | os.PathLike):
        return File(Path(picture).name.encode(errors="replace").decode(), Crop(Path(picture), "").read())
    _as_image(picture, channels).save(encoded := io.BytesIO(), "JPEG", quality=95, subsampling=0, comment=b"")
    return File("pixels", encoded.getvalue())


def _as_image(picture: Picture, channels: Channels | None) -> Image.Image:
    if isinstance(picture, np.ndarray):
        picture = _from_array(picture, channels)
    elif isinstance(picture, Image.Image):
        picture = picture.copy()
    elif isinstance(picture, str | os.PathLike | bytes):
        picture = open_image(as_file(picture, None).data)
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


def _cut(frame: Image.Image, boxes: ArrayLike) -> Iterator[Image.Image]:
    """A box that overhangs the frame is cut at its edge."""
    corners = np.atleast_2d(np.asarray(boxes, np.float64))
    if corners.size and (corners.shape[1:] != (4,) or not np.isfinite(corners).all()):
        raise ImageError("each box is four numbers: left, top, right and bottom, in pixels")
    for number, box in enumerate(corners.reshape(-1, 4)):
        left, top, right, bottom = box.clip(0, frame.size * 2).tolist()
        if right - left <= 1 or bottom - top <= 1:
            raise ImageError(
                f"box {number}, {box.tolist()}, holds none of the {frame.width}×{frame.height} frame; "
                "give left, top, right and bottom, in pixels"
            )
        yield frame.crop((int(left), int(top), math.ceil(right), math.ceil(bottom)))
