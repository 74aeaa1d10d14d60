"""A server's answers, as tables in the terminal."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Column, Table

from fusereid.schemas import Health, Identity, Journey, Learnt, Match, Stats

MOST_ROUTES = 20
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
            match.identity_id or "",
            match.sighting_id or "",
        )
        for match in matches
    ]
    _print(("id", "camera", "time (UTC)", "person", "distance", "match", "identity", "sighting"), rows, "No matches.")


def print_identities(identities: Sequence[Identity]) -> None:
    rows = [
        (i.id, i.person_id or "", f"{i.first:{_TIME}}", f"{i.last:{_TIME}}", f"{i.crops:,}", ",".join(i.cameras))
        for i in sorted(identities, key=lambda identity: identity.first)
    ]
    _print(("id", "person", "first (UTC)", "last (UTC)", "crops", "cameras"), rows, "Nobody was seen.")
    if rows:
        print(f"{len(rows):,} {'person' if len(rows) == 1 else 'people'}")


def print_journey(journey: Journey) -> None:
    print(f"Identity {journey.id}" + (f", labelled {journey.person_id}" if journey.person_id else ""))
    rows = [
        (s.id, s.camera_id, f"{s.first:{_TIME}}", f"{s.last:{_TIME}}", f"{s.crops:,}", s.crop_id)
        for s in journey.sightings
    ]
    _print(("sighting", "camera", "first (UTC)", "last (UTC)", "crops", "best crop"), rows, "No sightings.")


def print_stats(health: Health, stats: Stats) -> None:
    print(f"{stats.count:,} crops, {health.index} index, model {health.model} in {health.precision} on {health.device}")
    if health.next_model:
        print(f"Changing to model {health.next_model}: `fusereid reembed` is running, or has yet to be repeated")
    rows = [(c.camera_id, f"{c.count:,}", f"{c.first:{_TIME}}", f"{c.last:{_TIME}}") for c in stats.cameras]
    _print(("camera", "crops", "first (UTC)", "last (UTC)"), rows, "No cameras.")
    if stats.learnt and stats.cameras:
        _print_learnt(stats.learnt, len(stats.cameras), health.pending or 0)


def _print_learnt(learnt: Learnt, cameras: int, pending: int) -> None:
    print(f"Camera correction: {learnt.corrected_cameras:,} of {cameras:,} cameras have shown enough people for it")
    if not learnt.linking:
        print("Linking is off")
        return
    print(f"Linking: {learnt.identities:,} people, {learnt.sightings:,} sightings, {pending:,} crops pending")
    metric = f"learnt from {learnt.metric_links:,} links between cameras" if learnt.metric_links else "not learnt yet"
    print(f"Metric: {metric}. Ranking relies on the links by {learnt.reliance:.0%}")
    print(f"Travel times: {'in use' if learnt.travel_times else 'none learnt yet'}")
    if learnt.routes:
        rows = [(r.origin, r.destination, f"{r.seconds:,.0f}", f"{r.links:,}") for r in learnt.routes[:MOST_ROUTES]]
        _print(("from", "to", "seconds", "links"), rows, "")


def _print(headings: Sequence[str], rows: Sequence[Sequence[str]], if_empty: str) -> None:
    """No row is folded to the terminal's width, so an id can be copied whole."""
    table = Table(*(Column(heading, no_wrap=True) for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=2000).print(table if rows else if_empty)
