"""The commands that talk to a server."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fusereid.datasets.options import LayoutOption
from fusereid.errors import FusereidError

Url = Annotated[str, typer.Option(envvar="FUSEREID_URL", help="The server.")]
Key = Annotated[str | None, typer.Option(envvar="FUSEREID_KEY", help="An API key's secret.", show_envvar=True)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")]
Cameras = Annotated[str | None, typer.Option(metavar="NAMES", help="Cameras, with commas between.")]
Time = Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2026-03-01T14:30:00Z.")]
DEFAULT_URL = "http://127.0.0.1:8000"


def index(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    layout: LayoutOption = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Add a folder or CSV of crops to a server's gallery. A repeat adds only what is new and was never erased."""
    from fusereid.datasets.folders import GALLERY, describe, find_crops
    from fusereid.terminal.console import console
    from fusereid_client.client import Client
    from fusereid_client.indexing import LEFT_OUT, REFUSED, STORED, index_crops

    crops = find_crops(folder, GALLERY, layout)
    console.print(f"{folder}: {describe(crops)}")
    with Client(url, key) as client:
        counts = index_crops(client, crops)

    def telling(words: dict[str, str]) -> str:
        return "; ".join(f"{counts[outcome]:,} {text}" for outcome, text in words.items() if counts[outcome])

    print(f"Indexed {sum(counts[outcome] for outcome in STORED):,} crops")
    for start, words in (("Of those:", STORED), ("Passed over", LEFT_OUT)):
        if telling(words):
            console.print(start, telling(words))
    if telling(REFUSED):
        raise FusereidError(f"of the crops, {telling(REFUSED)}")


def query(
    images: Annotated[list[Path] | None, typer.Argument(metavar="[IMAGE]...", help="Crops of one person.")] = None,
    crop: Annotated[str | None, typer.Option(metavar="ID", help="Ask with this stored crop.")] = None,
    like: Annotated[str | None, typer.Option(metavar="IDENTITY", help="Ask with this identity's best crops.")] = None,
    camera: Annotated[str | None, typer.Option(metavar="NAME", help="Where the picture was taken.")] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="When the picture was taken.")] = None,
    top_k: int = 10,
    cameras: Cameras = None,
    exclude_cameras: Cameras = None,
    since: Time = None,
    until: Time = None,
    group_by: Annotated[
        Literal["track", "person", "sighting", "identity"] | None, typer.Option(help="Only the best crop of each.")
    ] = None,
    min_probability: float | None = None,
    expand: Annotated[int, typer.Option(help="Add this many of the best results to the query, and ask again.")] = 0,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw the results, as PNG or JPEG.")] = None,
    only_ids: Annotated[bool, typer.Option("--ids", help="Print only the ids, as for `fusereid erase`.")] = False,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Show where else a person was seen."""
    from fusereid.terminal.results_table import print_matches
    from fusereid_client.client import Client

    options = _given(cameras=cameras, exclude_cameras=exclude_cameras, since=since, until=until, expand=expand or None)
    options |= _given(crop_id=crop, like_identity=like, camera_id=camera, captured_at=at)
    with Client(url, key) as client:
        matches = client.query(images, top_k=top_k, group_by=group_by, min_probability=min_probability, **options)
        if sheet:
            from fusereid_client.sheet import write_sheet

            write_sheet(sheet, client, [image.read_bytes() for image in images or []], matches)
    if as_json:
        print(json.dumps([match.model_dump(mode="json") for match in matches]))
    elif only_ids:
        print(*(match.id for match in matches), sep="\n")
    else:
        print_matches(matches)


def erase(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Crops to erase.")] = None,
    person: Annotated[str | None, typer.Option(help="Every crop with this person id.")] = None,
    identity: Annotated[
        str | None, typer.Option(metavar="ID", help="This identity's sightings, after a review.")
    ] = None,
    sightings: Annotated[str | None, typer.Option(metavar="IDS", help="These sightings, with commas between.")] = None,
    track: Annotated[str | None, typer.Option(help="Every crop with this track id. It needs --cameras.")] = None,
    cameras: Cameras = None,
    since: Time = None,
    until: Time = None,
    everything: Annotated[bool, typer.Option("--everything", help="The whole gallery.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Erase crops for good: by id, a whole person's, or all that meet every filter."""
    from fusereid_client.client import Client

    filters = _given(person_id=person, track_id=track, cameras=cameras, since=since, until=until)
    if bool(ids) + bool(filters) + bool(identity or sightings) + everything != 1:
        raise FusereidError("give ids, or --identity, or filters such as --person, or --everything")
    with Client(url, key) as client:
        if identity or sightings:
            from fusereid_client.reviewing import erase_person

            erase_person(client, identity, None if sightings is None else sightings.split(","), ask=not yes)
            return
        if ids:
            unknown = [each for each in dict.fromkeys(ids) if not client.erase(each)]
            print(f"Erased {len(set(ids)) - len(unknown):,} crops")
            if unknown:
                raise FusereidError(f"there is no crop with the id {', '.join(unknown)}")
            return
        if not yes and sys.stdin.isatty() and (count := client.page(limit=1, **filters).total):
            typer.confirm(f"Erase {count:,} crops for good?", abort=True)
        print(f"Erased {client.erase(everything=everything, **filters):,} crops")


def identities(
    identity: Annotated[str | None, typer.Argument(metavar="[ID]", help="Show this one's journey.")] = None,
    cameras: Cameras = None,
    since: Time = None,
    until: Time = None,
    person: Annotated[str | None, typer.Option(help="Only those with this person id.")] = None,
    strays: Annotated[bool, typer.Option("--strays", help="Also list fragments too small to count.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV in place of a table.")] = False,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Show who was seen, or where one of them went."""
    from fusereid.terminal.console import console
    from fusereid.terminal.results_table import print_identities, print_journey
    from fusereid_client.client import Client

    filters = _given(cameras=cameras, since=since, until=until, person_id=person)
    if (identity and filters) or (as_csv and as_json):
        raise FusereidError("give an id or filters, and --csv or --json, but not both")
    with Client(url, key) as client:
        if as_csv:
            table = client.journey_csv(identity) if identity else client.identities_csv(strays=strays, **filters)
            sys.stdout.buffer.write(table)
        elif identity:
            journey = client.journey(identity)
            print(journey.model_dump_json()) if as_json else print_journey(journey)
        else:
            found = client.identities(limit=1000, strays=strays, **filters)
            while found.next:
                more = client.identities(limit=1000, after=found.next, strays=strays, **filters)
                found = more.model_copy(update={"items": found.items + more.items})
            print(found.model_dump_json()) if as_json else print_identities(found.items)
        if pending := client.health().pending:
            console.print(f"Linking has yet to take in {pending:,} crops, so this may change")


def correct(
    identity: Annotated[str, typer.Argument(metavar="ID", help="The identity.")],
    merge: Annotated[str | None, typer.Option(metavar="IDENTITIES", help="These are the same person.")] = None,
    accept: Annotated[str | None, typer.Option(metavar="SIGHTINGS", help="These are this person too.")] = None,
    split: Annotated[str | None, typer.Option(metavar="SIGHTINGS", help="These are one other person.")] = None,
    reject: Annotated[str | None, typer.Option(metavar="SIGHTINGS", help="These are not this person.")] = None,
    person: Annotated[str | None, typer.Option(help="Label all its crops. An empty one clears the label.")] = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Put an identity right, for good. Lists have commas between their ids."""
    from fusereid.terminal.results_table import print_journey
    from fusereid_client.client import Client

    if len(_given(merge=merge, accept=accept, split=split, reject=reject, person=person)) != 1:
        raise FusereidError("give one of --merge, --accept, --split, --reject and --person")
    with Client(url, key) as client:
        if split is not None:
            print_journey(client.split(identity, sightings=split))
        elif reject is not None:
            print_journey(client.reject(identity, sightings=reject))
        elif person is not None:
            print_journey(client.label_identity(identity, person))
        else:
            print_journey(client.merge(identity, **_given(identities=merge, sightings=accept)))


def stats(as_json: AsJson = False, url: Url = DEFAULT_URL, key: Key = None) -> None:
    """Show a server's model, how many crops each camera has, and what the site has learnt."""
    from fusereid.terminal.results_table import print_stats
    from fusereid_client.client import Client

    with Client(url, key) as client:
        found, health = client.stats(), client.health()
    if as_json:
        print(json.dumps(health.model_dump(mode="json") | found.model_dump(mode="json")))
    else:
        print_stats(health, found)


def _given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
