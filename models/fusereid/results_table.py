"""A query's results, as a table in the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table

from fusereid.schemas import Match


def print_matches(matches: Sequence[Match]) -> None:
    headings = ("id", "camera", "time (UTC)", "person", "distance", "match")
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for match in matches:
        chance = "" if match.match_probability is None else f"{match.match_probability:.0%}"
        time = f"{match.captured_at:%Y-%m-%d %H:%M:%S}"
        table.add_row(match.id, match.camera_id, time, match.person_id, f"{match.distance:.3f}", chance)
    Console(markup=False, emoji=False, highlight=False).print(table if matches else "No matches.")
