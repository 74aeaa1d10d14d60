"""A query and its results, as one picture."""

from collections.abc import Sequence
from pathlib import Path

from fusereid.errors import FusereidError
from fusereid.machine.files import owner_only
from fusereid.model.imaging import decode
from fusereid.schemas import Match
from fusereid.terminal.contact_sheet import captioned, contact_sheet, framed
from fusereid_client.client import Client

SIZE = (224, 112)
ACROSS = 10
FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def write_sheet(out: Path, client: Client, queries: Sequence[bytes], matches: Sequence[Match]) -> None:
    """It shows people, so only its owner can read it."""
    if out.suffix.lower() not in FORMATS:
        raise FusereidError(f"{out} must end in .png or .jpg")
    cells = [captioned(framed(decode(query, SIZE), "royalblue"), "query") for query in queries]
    for place, match in enumerate(matches, 1):
        score = f"{match.distance:.2f}" if match.match_probability is None else f"{match.match_probability:.0%}"
        lines = (f"{place}.  {score}", match.camera_id, f"{match.captured_at:%Y-%m-%d %H:%M:%S}")
        cells.append(captioned(decode(client.image(match.id), SIZE), *lines))
    sheet = contact_sheet([cells[start : start + ACROSS] for start in range(0, len(cells), ACROSS)])
    with open(out, "wb", opener=owner_only) as file:
        sheet.save(file, FORMATS[out.suffix.lower()])
