"""Cameras, tracks and people, as users name them."""

import re
import unicodedata
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, StringConstraints

# How trackers, spreadsheets and programs write "no id". Taken as an id, it would make many people one.
_NONE = {"", "-1", "−1", "nan", "na", "<na>", "n/a", "#n/a", "none", "null", "undefined"}
_GIVEN_NAMES = {"Na", "Nan"}
# What printing an array, a tensor or a NumPy number puts around it.
_WRAPPED = re.compile(r"(?:(?:tensor|array|tf\.Tensor|np\.\w+)\(|\[)\[*+([^\[\]()=]*?)\]*(?:, \w+=.*)?[\])]")
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?P<float>(?:\.\d*)?(?:[eE][+-]\d{1,3})?)", re.ASCII)
_EXACT_BELOW = 2**53
_LONGEST = 200
_CONTROL = r"\x00-\x1f\x7f"


def canonical(name: str) -> str:
    """The one spelling of a name, however its accents were typed."""
    return unicodedata.normalize("NFC", name)


def identifier(label: str) -> str | None:
    """The one spelling of a track's or a person's id, or None if it only says that there is none.

    It takes any text, so that whatever a gallery already holds has a key. New ids go through `read_identifier`.
    """
    try:
        return read_identifier(label)
    except ValueError:
        return canonical(label.strip())


def read_identifier(label: str) -> str | None:
    """As `identifier`, but what cannot stand for one id is a ValueError."""
    text = canonical(label.strip())
    if len(text) > _LONGEST:
        return text
    if wrapped := _WRAPPED.fullmatch(text):
        values = wrapped[1].replace(",", " ").split() or [""]
        if all(_NUMBER.fullmatch(value) or _is_none(value) for value in values):
            if len(values) > 1:
                raise ValueError(f"{text[:40]!r} holds several ids; give each crop its own")
            text = values[0]
    if (number := _NUMBER.fullmatch(text)) and number["float"] and (value := Decimal(text)) == int(value):
        # A positive exponent is left where digits were dropped, as in a spreadsheet's 1.23457E+11.
        if abs(value) >= _EXACT_BELOW or int(value.as_tuple().exponent) > 0:
            raise ValueError(f"{text[:40]} is a float too large to be exact; keep ids as integers or text")
        text = str(int(value))
    return None if _is_none(text) else text


def check_name(name: str) -> None:
    """Refuse a name from a file that the server would refuse, while it can still be said which file."""
    if len(name) > _LONGEST or re.search(rf"[{_CONTROL}\ud800-\udfff]", name):
        raise ValueError(
            f"{name[:40]!r} is no name: use up to {_LONGEST} characters of UTF-8, with no tab, line break "
            "or other control character"
        )


def _is_none(text: str) -> bool:
    return text == "NaT" or (text.lower() in _NONE and text not in _GIVEN_NAMES)


def _to_store(value: object) -> object:
    return read_identifier(str(value)) if type(value) in (str, int, float) else value


def _to_find(value: object) -> object:
    if (label := _to_store(value)) is None:
        raise ValueError(f"{str(value)[:40]!r} is empty or stands for no id, so it cannot pick out crops")
    return label


def _no_comma(name: str) -> str:
    if "," in name:
        raise ValueError("a camera's name cannot hold a comma, which separates cameras in filters")
    return name


Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=_LONGEST, pattern=f"^[^{_CONTROL}]*$"),
    AfterValidator(canonical),
]
Camera = Annotated[Name, AfterValidator(_no_comma)]
Label = Annotated[Name, BeforeValidator(_to_find)]
"""A track or a person to look for."""
OptionalLabel = Annotated[Name | None, BeforeValidator(_to_store)]
"""A track or a person to store, if there is one."""
