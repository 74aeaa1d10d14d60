"""Ids, times and options as trackers, NumPy, torch and pandas hold them, turned into text to send."""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from fusereid.errors import FusereidError

# From here on, a kind of float skips whole numbers.
_EXACT_BELOW = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24, "float64": 2**53}


def texts(value: object) -> str | list[str]:
    """One text, or one for each of several values. None and NaN are empty."""
    value = _plain(value)
    return [text(each) for each in value] if isinstance(value, list) else text(value)


def text(value: object) -> str:
    value = _plain(value)
    if isinstance(value, list):
        if len(value) != 1:
            raise FusereidError(f"{len(value)} values were given in the place of one")
        return text(value[0])
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():  # Trackers keep ids in float arrays.
        return str(int(value))
    return value.isoformat() if isinstance(value, datetime) else str(value)


def unpacked(value: Any) -> Any:
    """Python's own lists and numbers in the place of an array, a data frame or a tensor on any device."""
    value = value.to_numpy() if hasattr(value, "columns") else value
    return value.tolist() if hasattr(value, "tolist") else value


def _plain(value: Any, kind: str = "float64") -> object:
    kind = str(getattr(value, "dtype", kind)).lower().removeprefix("torch.")
    value = unpacked(value)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_plain(each, kind) for each in value]
    if isinstance(value, float) and abs(value) >= _EXACT_BELOW.get(kind, _EXACT_BELOW["float64"]):
        raise FusereidError(f"{value} is too large for a float to hold exactly; give an integer or text")
    return value
