"""Cameras, tracks and people, as users name them."""

import unicodedata
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, StringConstraints


def canonical(name: str) -> str:
    """The one spelling of a name, however its accents were typed."""
    return unicodedata.normalize("NFC", name)


def identifier(label: str) -> str | None:
    """The one spelling of a track's or a person's id, or None if it only says that there is none."""
    return canonical(label) or None


def _no_comma(name: str) -> str:
    if "," in name:
        raise ValueError("a camera's name cannot hold a comma, which separates cameras in filters")
    return name


Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")
]
Camera = Annotated[Name, AfterValidator(_no_comma)]
Label = Name
"""A track or a person to look for."""
OptionalLabel = Annotated[Name | None, BeforeValidator(lambda value: value or None)]
"""A track or a person to store, if there is one."""
