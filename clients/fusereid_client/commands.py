"""The commands that talk to a server."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fusereid.errors import FusereidError

Url = Annotated[str, typer.Option(envvar="FUSEREID_URL", help="The server.")]
Key = Annotated[str | None, typer.Option(envvar="FUSEREID_KEY", help="An API key's secret.", show_envvar=True)]
DEFAULT_URL = "http://127.0.0.1:8000"


def index(folder: Annotated[Path, typer.Argument(metavar="DIR")], url: Url = DEFAULT_URL, key: Key = None) -> None:
    """Add a folder or CSV of crops to a server's gallery. Running it again adds only what is new."""
    from fusereid.console import console
    from fusereid.folders import GALLERY, describe, find_crops
    from fusereid_client.client import Client
    from fusereid_client.indexing import index_crops

    crops = find_crops(folder, GALLERY)
    console.print(f"{folder}: {describe(crops)}")
    with Client(url, key) as client:
        stored = index_crops(client, crops)
    print(f"Indexed {stored:,} crops")
    if stored < len(crops):
        raise FusereidError(f"{len(crops) - stored:,} of the crops could not be read")


def query(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Crops of one person.")],
    top_k: int = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of a table.")] = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
) -> None:
    """Show where else a person was seen."""
    from fusereid.results_table import print_matches
    from fusereid_client.client import Client

    with Client(url, key) as client:
        matches = client.query(*images, top_k=top_k)
    if as_json:
        print(json.dumps([match.model_dump(mode="json") for match in matches]))
    else:
        print_matches(matches)
