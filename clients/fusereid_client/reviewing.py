"""Erasing a person in one reviewed step."""

import sys

import typer

from fusereid.errors import FusereidError
from fusereid.terminal.results_table import print_journey, print_matches
from fusereid_client.client import Client


def erase_person(client: Client, identity: str | None, chosen: list[str] | None, ask: bool) -> None:
    """Only sightings that were shown or named are erased, whatever is linked to the identity meanwhile."""
    if identity is not None:
        journey = client.journey(identity)
        if foreign := set(chosen or ()) - {each.id for each in journey.sightings}:
            raise FusereidError(f"identity {identity} has no sighting {', '.join(sorted(foreign))}; nothing was erased")
        journey.sightings = [each for each in journey.sightings if chosen is None or each.id in chosen]
        print_journey(journey)
        chosen, count = [each.id for each in journey.sightings], sum(each.crops for each in journey.sightings)
        if ask and not sys.stdin.isatty():
            raise FusereidError("nothing was erased. Links are machine-made: check these, then repeat with --yes")
        if ask:
            typer.confirm(f"Erase the {count:,} crops above for good?", abort=True)
    outcome = client.erase_sightings(chosen or [])
    print(f"Erased {outcome.erased:,} crops")
    if outcome.near_misses:
        print("These remain, and look most like that person. Erase any that are with --sightings:")
        print_matches(outcome.near_misses)
    if outcome.unknown:
        raise FusereidError(f"there is no sighting with the id {', '.join(outcome.unknown)}")
