"""Boxes as detectors give them, turned into corners within a frame."""

import math
import warnings
from collections.abc import Collection
from typing import Any, Literal, Protocol, get_args, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fusereid.errors import ImageError
from fusereid_client.values import unpacked

BoxFormat = Literal["xyxy", "xywh", "cxcywh", "xyxyn", "xywhn", "cxcywhn"]
"""Corners; left, top, width and height; or centre, width and height. With an n, in shares of the frame."""
Classes = Collection[str | int]
Corners = tuple[int, int, int, int]
PEOPLE = ("person", "people", "pedestrian", "human")
_SHARES_UP_TO = 2
_FORMATS = (
    'Say what they are: box_format="xyxy" (corners), "xywh" (left, top, width, height) or "cxcywh" (centre, width, '
    'height), in pixels; or with an n, as in "xyxyn", in shares of the frame'
)


@runtime_checkable
class Detections(Protocol):
    """What is read of a `supervision.Detections`."""

    xyxy: Any
    class_id: Any
    tracker_id: Any


type Boxes = ArrayLike | Detections


def corners(
    boxes: Boxes, size: tuple[int, int], box_format: BoxFormat | None, classes: Classes | None
) -> list[Corners | None]:
    """One for each box, cut at the frame's edge. None for a box that holds nothing of the frame, or is no person's."""
    if not isinstance(boxes, Detections):
        if classes is not None:
            raise ImageError("classes picks among supervision.Detections, and plain boxes have none")
        return [_within(box, size) for box in _as_corners(_numbers(boxes), size, box_format)]
    found = _as_corners(_numbers(boxes.xyxy), size, box_format or "xyxy")
    return [_within(box, size) if kept else None for box, kept in zip(found, _people(boxes, classes), strict=True)]


def _numbers(boxes: Any) -> NDArray[np.float64]:
    try:
        numbers = np.atleast_2d(np.array([unpacked(each) for each in unpacked(boxes)], float))
        if not numbers.size or numbers.shape[1:] == (4,):
            return np.where(np.isfinite(numbers), numbers, np.nan).reshape(-1, 4)
    except TypeError, ValueError:
        pass
    raise ImageError("each box is four numbers: left, top, right and bottom, in pixels")


def _as_corners(boxes: NDArray[np.float64], size: tuple[int, int], stated: BoxFormat | None) -> NDArray[np.float64]:
    form = stated or "xyxy"
    if form not in get_args(BoxFormat):
        raise ImageError(f"boxes have no format {form!r}. {_FORMATS}")
    largest = np.nanmax(np.abs(boxes), initial=0)
    if largest and (largest <= _SHARES_UP_TO) != form.endswith("n"):
        raise ImageError(f"the boxes look like {'pixels' if form.endswith('n') else 'shares of the frame'}. {_FORMATS}")
    first, second = np.hsplit(boxes * (size * 2 if form.endswith("n") else 1), 2)
    extent = second - first if form.startswith("xyxy") else second
    # A detector that clips only the far corner turns a box outside the frame inside out.
    outside = (first >= size) & (second >= size) | (first <= 0) & (second <= 0)
    if (backwards := np.flatnonzero(((extent < 0) & ~outside).any(axis=1))).size:
        raise ImageError(f"box {backwards[0]}, {boxes[backwards[0]].tolist()}, ends before it starts. {_FORMATS}")
    if not stated and len(boxes):
        # Near the top left, a width and a height pass for a corner. Only the shapes give them away.
        shaped_as_sizes = _shaped(second, 1.5, 4).all() and (first + second <= size).all()
        if shaped_as_sizes and (extent > 0).all() and not _shaped(extent, 1, 6).any():
            raise ImageError(f"the boxes are shaped like people only if they end in a width and a height. {_FORMATS}")
    start = first - extent / 2 if form.startswith("c") else first
    return np.hstack([start, start + extent]).round(3)


def _shaped(extents: NDArray[np.float64], least: float, most: float) -> NDArray[np.bool_]:
    """Whether each is between `least` and `most` times as tall as it is wide."""
    width, height = extents.T
    fits: NDArray[np.bool_] = (least * width <= height) & (height <= most * width)
    return fits


def _within(box: NDArray[np.float64], size: tuple[int, int]) -> Corners | None:
    left, top, right, bottom = box.clip(0, size * 2).tolist()
    if right - left > 1 and bottom - top > 1:
        return int(left), int(top), math.ceil(right), math.ceil(bottom)
    warnings.warn(f"passing over a box that holds none of the {size[0]}×{size[1]} frame", stacklevel=1)
    return None


def _people(detections: Detections, classes: Classes | None) -> list[bool]:
    """By default a person is called one, or where classes have no names is class 0, as in COCO's 80."""
    names, count = getattr(detections, "data", {}).get("class_name"), len(detections.xyxy)
    columns = [column for column in (names, detections.class_id) if column is not None]
    if not columns:
        return [True] * count
    if classes is not None:
        wanted = {str(each).lower() for each in ([classes] if isinstance(classes, str | int) else classes)}
        return [any(str(column[row]).lower() in wanted for column in columns) for row in range(count)]
    kept = [str(each).lower() in (*PEOPLE, "0") for each in columns[0]]
    for other in {str(each) for each, person in zip(columns[0], kept, strict=True) if not person}:
        warnings.warn(f"passing over detections of class {other}; say which are people with classes=", stacklevel=1)
    return kept
