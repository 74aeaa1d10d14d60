"""Identities and journeys as CSV, for a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence

from fusereid.datasets.crop_table import as_text
from fusereid.schemas import Identity, Journey


def identities_csv(identities: Iterable[Identity]) -> str:
    rows = (
        (i.id, i.person_id, i.first.isoformat(), i.last.isoformat(), ",".join(i.cameras), i.crops) for i in identities
    )
    return _table(("id", "person_id", "first", "last", "cameras", "crops"), rows)


def journey_csv(journey: Journey) -> str:
    rows = (
        (journey.id, journey.person_id, s.id, s.camera_id, s.first.isoformat(), s.last.isoformat(), s.crops, s.crop_id)
        for s in journey.sightings
    )
    return _table(("identity_id", "person_id", "id", "camera_id", "first", "last", "crops", "crop_id"), rows)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """It starts with the mark by which Excel knows UTF-8."""
    table = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL)
    table.writerows([headings, *([as_text("" if cell is None else str(cell)) for cell in row] for row in rows)])
    return "\ufeff" + text.getvalue()
