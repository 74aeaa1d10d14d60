"""A CSV of crops, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from fusereid.datasets.crop import Crop
from fusereid.errors import FusereidError
from fusereid.times import parse_time

_COLUMNS = {
    "path": ("path", "file", "filename", "image"),
    "camera": ("camera", "cameraid"),
    "person": ("person", "personid"),
    "track": ("track", "trackid"),
    "time": ("time", "capturedat", "timestamp"),
}
_COLUMN_NAMED = {name: column for column, names in _COLUMNS.items() for name in names}
# How spreadsheets, databases and trackers write "no label". Taken as a label, it would make many people one.
_UNKNOWN = {"", "-1", "n/a", "#n/a", "nan", "null"}
_FORMULA = re.compile(r"'*[=+@-]")


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula. `read_table` undoes it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def read_table(table: Path) -> list[Crop]:
    """Read path, camera and optionally person, track and time. Paths are relative to the file."""
    try:
        text = table.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FusereidError(f'{table} is not UTF-8 text; save it as "CSV UTF-8"') from None
    crops = []
    try:
        for line, row in _rows(text):
            try:
                crops.append(_crop(row, table.parent))
            except ValueError as error:
                raise ValueError(f"line {line}: {error}") from None
    except (ValueError, csv.Error) as error:
        raise FusereidError(f"{table}: {error}") from None
    return crops


def _rows(text: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the rows under the header. The delimiter is the one that gives a header."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        headers = ([_COLUMN_NAMED.get(re.sub(r"[\s_-]", "", cell.lower()), "") for cell in row] for row in reader)
        if header := next((names for names in headers if {"path", "camera"} <= set(names)), None):
            break
    else:
        raise ValueError("no header row with the columns path and camera")
    if twice := [column for column in _COLUMNS if header.count(column) > 1]:
        raise ValueError(f"more than one column gives the {twice[0]}")
    for row in reader:
        cells = [(cell.removeprefix("'") if _FORMULA.match(cell) else cell).strip() for cell in row]
        if any(cells[len(header) :]):
            raise ValueError(f"line {reader.line_num} has more cells than the header")
        if any(cells):
            yield reader.line_num, dict(zip(header, cells, strict=False))


def _crop(row: dict[str, str], folder: Path) -> Crop:
    for column in ("path", "camera"):
        if not row.get(column):
            raise ValueError(f"the {column} is empty")
    path = folder / row["path"].replace("\\", "/")
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    time = parse_time(row["time"]) if row.get("time") else None
    person, track = (None if row.get(name, "").lower() in _UNKNOWN else row[name] for name in ("person", "track"))
    return Crop(path, row["camera"], person, track, time)
