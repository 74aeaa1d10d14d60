"""What each column of a table holds, by its heading."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Self

from fusereid.times import split_zone

_ID = "(id|no|nr|num|number|name|label)?"
# Headings in lower case, without spaces, punctuation or a remark in brackets.
_HEADINGS = {
    "path": r"(image|img|crop|picture|photo|file)(file)?(path|name)?|path",
    "camera": rf"cam(era)?{_ID}",
    "person": rf"(person|identity|subject){_ID}|pid",
    "track": rf"track(er|ing|let)?{_ID}|tid",
    "time": r"(capture|captured)?(date(and)?)?time(stamp)?|(captured|taken|recorded|seen)at|ts|epoch|unixtime",
    "date": r"(capture)?date",
    "id": r"id",
}
# Words which suggest that a column holds the field, without saying so.
_HINTS = {
    "person": r"person\w*|people|pid|identity|subject|individual|label|who|reid|(global|object|obj|target)id|gid",
    "track": r"track\w*|tid|(object|obj|target)id",
    "time": r"\w*time|time\w*|date\w*|ts|epoch|when|day|hour|utc|gmt|\w+edat|created|captured|recorded|taken|zone|tz",
}
_EXPORTED = {"path", "camera", "person", "track", "time", "id"}


@dataclass(frozen=True)
class Columns:
    headings: Sequence[str]
    places: dict[str, int]
    """The column that each field is read from."""

    @classmethod
    def of(cls, headings: Sequence[str]) -> Self | None:
        """None if this row is no header."""
        keys = [re.sub(r"[(\[].*|[\W_]", "", split_zone(heading)[0].lower()) for heading in headings]
        found = {
            field: [place for place, key in enumerate(keys) if re.fullmatch(form, key) and headings[place][0] != "#"]
            for field, form in _HEADINGS.items()
        }
        if not (found["path"] and found["camera"]):
            return None
        places = {}
        for field, candidates in found.items():
            chosen = [place for place in candidates if keys[place] in (field, f"{field}id")] or candidates
            if len(chosen) > 1:
                both = " and ".join(repr(headings[place]) for place in chosen)
                raise ValueError(f"more than one column gives the {field}: {both}; head only one of them {field!r}")
            if chosen:
                places[field] = chosen[0]
        if not places.keys() >= _EXPORTED:  # Elsewhere an id may be anything's.
            places.pop("id", None)
        return cls(headings, places)

    @property
    def zone(self) -> tzinfo | None:
        zones = (split_zone(self.headings[self.places[field]])[1] for field in ("time", "date") if field in self.places)
        return next(filter(None, zones), None)

    def unused(self, rows: Sequence[Sequence[str]]) -> list[str]:
        """The columns that hold something and are not read. One that may hold a missing field is a ValueError."""
        unused = []
        for place, heading in enumerate(self.headings):
            values = [row[place] for row in rows if row[place]]
            if place in self.places.values() or not values:
                continue
            missing = " or ".join(map(repr, sorted(_hinted(heading, values) - self.places.keys())))
            if missing and not heading.startswith("#"):
                raise ValueError(
                    f"the column {heading!r} may be meant as {missing}. Head it so to have it read, "
                    f"or {'#' + heading!r} to have it passed over"
                )
            unused.append(heading or f"number {place + 1}")
        return unused


def _hinted(heading: str, values: Sequence[str]) -> set[str]:
    if heading.lower() == "id" and len(set(values)) < len(values):
        return {"person", "track"}
    if re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:", values[0]):
        return {"time"}
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", heading)
    words.append("".join(words))
    return {field for field, hint in _HINTS.items() if any(re.fullmatch(hint, word.lower()) for word in words)}
