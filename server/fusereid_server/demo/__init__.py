"""`fusereid demo`: a gallery of drawn people, one query, and a server left running."""

import shlex
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fusereid.datasets.drawn import drawn_jpeg
from fusereid.schemas import QueryOptions
from fusereid.terminal.results_table import print_matches
from fusereid_server.embedding.model import Picture
from fusereid_server.gallery.adding import Upload, add
from fusereid_server.service import Service
from fusereid_server.serving import serve
from fusereid_server.settings import Settings

PEOPLE, CAMERAS, WANTED = 40, 3, 7


def run_demo(model: Path | None, port: int | None) -> None:
    with tempfile.TemporaryDirectory(prefix="fusereid-demo-") as folder:
        serve(Settings.load(gallery=Path(folder), model=model, port=port, host="127.0.0.1", keys=[]), _show)


def _show(service: Service, url: str) -> None:
    uploads = [
        Upload(
            drawn_jpeg(person, camera),
            f"camera-{camera}",
            datetime.now(UTC) - timedelta(minutes=person + 9 * (CAMERAS - camera)),
            person_id=f"person-{person}",
            id=f"{person}-{camera}",
        )
        for person in range(PEOPLE)
        for camera in range(CAMERAS)
    ]
    add(service.gallery, uploads)
    query = Path(service.settings.gallery, "query.jpg")
    query.write_bytes(drawn_jpeg(WANTED, CAMERAS))
    print(f"The gallery holds {PEOPLE} drawn people, each seen by {CAMERAS} cameras.")
    print(f"Who is this? The query is person-{WANTED}, seen by a fourth camera.")
    print_matches(service.gallery.searcher().query([Picture(query.read_bytes())], QueryOptions(top_k=5)).results)
    print(f"Ask again:  curl -F {shlex.quote(f'image=@{query}')} {url}/query")
    print(f"Web page:   {url}/\nCtrl-C stops the server and removes the gallery.")
