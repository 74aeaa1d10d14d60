"""A server's answers, as tables in the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table

from fusereid.schemas import Health, Match, Stats

_TIME = "%Y-%m-%d %H:%M:%S"


def print_matches(matches: Sequence[Match]) -> None:
    rows = [
        (
            match.id,
            match.camera_id,
            f"{match.captured_at:{_TIME}}",
            match.person_id or "",
            f"{match.distance:.3f}",
            "" if match.match_probability is None else f"{match.match_probability:.0%}",
        )
        for match in matches
    ]
    _print(("id", "camera", "time (UTC)", "person", "distance", "match"), rows, "No matches.")


def print_stats(health: Health, stats: Stats) -> None:
    print(f"{stats.count:,} crops, {health.index} index, model {health.model} in {health.precision} on {health.device}")
    if health.next_model:
        print(f"Changing to model {health.next_model}: `fusereid reembed` is running, or has yet to be repeated")
    rows = [(c.camera_id, f"{c.count:,}", f"{c.first:{_TIME}}", f"{c.last:{_TIME}}") for c in stats.cameras]
    _print(("camera", "crops", "first (UTC)", "last (UTC)"), rows, "No cameras.")


def _print(headings: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    """No row is folded to the terminal's width, so an id can be copied whole."""
    table = Table(*(Column(heading, no_wrap=True) for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=2000).print(table if rows else if_empty)
