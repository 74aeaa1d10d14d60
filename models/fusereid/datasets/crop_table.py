"""A CSV of crops, as people and spreadsheets save it."""

import csv
import io
import re
from datetime import datetime, tzinfo
from pathlib import Path

from fusereid.datasets.columns import Columns
from fusereid.datasets.crop import Crop
from fusereid.errors import FusereidError
from fusereid.terminal.console import console
from fusereid.times import parse_time

_TIME_OF_DAY = re.compile(r"\d\d?:")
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
        columns, rows = _rows(text)
        unused, zone = columns.unused(list(rows.values())), columns.zone
        for line, row in rows.items():
            try:
                crops.append(_crop({field: row[place] for field, place in columns.places.items()}, table.parent, zone))
            except ValueError as error:
                raise ValueError(f"line {line}: {error}") from None
    except (ValueError, csv.Error) as error:
        raise FusereidError(f"{table}: {error}") from None
    if unused:
        console.print(f"Passing over these columns of {table.name}: {', '.join(unused)}")
    return crops


def _rows(text: str) -> tuple[Columns, dict[int, list[str]]]:
    """The header, and the rows under it by their lines. The delimiter is the one that gives a header."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        headers = (Columns.of([cell.strip() for cell in row]) for row in reader if len(row) > 1)
        if columns := next(filter(None, headers), None):
            break
    else:
        raise ValueError("no header row with the columns path and camera")
    rows, width = {}, len(columns.headings)
    for row in reader:
        cells = [(cell.removeprefix("'") if _FORMULA.match(cell) else cell).strip() for cell in row]
        if any(cells[width:]):
            raise ValueError(f"line {reader.line_num} has more cells than the header")
        if any(cells):
            rows[reader.line_num] = cells + [""] * (width - len(cells))
    return columns, rows


def _crop(row: dict[str, str], folder: Path, zone: tzinfo | None) -> Crop:
    for column in ("path", "camera"):
        if not row[column]:
            raise ValueError(f"the {column} is empty")
    path = folder / row["path"].replace("\\", "/")
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    time = _time(row.get("date", ""), row.get("time", ""), zone)
    return Crop.named(path, row["camera"], row.get("person", ""), row.get("track", ""), time, row.get("id", ""))


def _time(date: str, time: str, zone: tzinfo | None) -> datetime | None:
    text = f"{date} {time}" if _TIME_OF_DAY.match(time) else time or date
    try:
        return parse_time(text, zone) if text else None
    except ValueError as error:
        advice = "A heading such as 'Time (UTC)' or 'Time (Europe/Berlin)' gives the zone of a whole column"
        raise ValueError(f"{error}. {advice}" if zone is None and "zone" in str(error) else error) from None
