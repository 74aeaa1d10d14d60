"""Errors whose message is written for the user, and shown without a traceback."""

from collections.abc import Mapping, Sequence
from typing import Any


class FusereidError(Exception):
    """Something the user can put right; the message names the cause."""


class ImageError(FusereidError):
    """The bytes are not a picture that can be used."""


class ImageTooLargeError(ImageError):
    """The picture is past a stated limit."""


def explain(faults: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's first few validation errors as one line, without the input that they would echo."""
    lines = []
    for fault in faults[:5]:
        field = ".".join(str(step)[:60] for step in fault["loc"] if step not in ("body", "query", "path"))
        cause = "unknown field" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
        lines.append(f"{field}: {cause}" if field else cause)
    return "; ".join(lines)
