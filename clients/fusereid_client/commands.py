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
    """Add a folder or CSV of crops to a server's gallery. Running it again adds only what is new."""
    from fusereid.datasets.folders import GALLERY, describe, find_crops
    from fusereid.terminal.console import console
    from fusereid_client.client import Client
    from fusereid_client.indexing import index_crops

    crops = find_crops(folder, GALLERY, layout)
    console.print(f"{folder}: {describe(crops)}")
    with Client(url, key) as client:
        stored = index_crops(client, crops)
    print(f"Indexed {stored:,} crops")
    if stored < len(crops):
        raise FusereidError(f"{len(crops) - stored:,} of the crops could not be read")


def query(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Crops of one person.")],
    top_k: int = 10,
    cameras: Cameras = None,
    exclude_cameras: Cameras = None,
    since: Time = None,
    until: Time = None,
    group_by: Annotated[Literal["track", "person"] | None, typer.Option(help="Only the best crop of each.")] = None,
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
    with Client(url, key) as client:
        matches = client.query(images, top_k=top_k, group_by=group_by, min_probability=min_probability, **options)
        if sheet:
            from fusereid_client.sheet import write_sheet

            write_sheet(sheet, client, [image.read_bytes() for image in images], matches)
    if as_json:
        print(json.dumps([match.model_dump(mode="json") for match in matches]))
    elif only_ids:
        print(*(match.id for match in matches), sep="\n")
    else:
        print_matches(matches)


def erase(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Crops to erase.")] = None,
    person: Annotated[str | None, typer.Option(help="Every crop with this person id.")] = None,
    track: Annotated[str | None, typer.Option(help="Every crop with this track id. It needs --cameras.")] = None,
    cameras: Cameras = None,
    since: Time = None,
    until: Time = None,
    everything: Annotated[bool, typer.Option("--everything", help="The whole gallery.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Erase crops for good: by id, or all that meet every filter."""
    from fusereid_client.client import Client

    filters = _given(person_id=person, track_id=track, cameras=cameras, since=since, until=until)
    if bool(ids) + bool(filters) + everything != 1:
        raise FusereidError("give ids, or filters such as --person, or --everything")
    with Client(url, key) as client:
        if ids:
            unknown = [each for each in dict.fromkeys(ids) if not client.erase(each)]
            print(f"Erased {len(set(ids)) - len(unknown):,} crops")
            if unknown:
                raise FusereidError(f"there is no crop with the id {', '.join(unknown)}")
            return
        if not yes and sys.stdin.isatty() and (count := client.page(limit=1, **filters).total):
            typer.confirm(f"Erase {count:,} crops for good?", abort=True)
        print(f"Erased {client.erase(everything=everything, **filters):,} crops")


def stats(as_json: AsJson = False, url: Url = DEFAULT_URL, key: Key = None) -> None:
    """Show a server's model, and how many crops each camera has."""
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
