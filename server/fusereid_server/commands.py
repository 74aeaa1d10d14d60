"""The commands that run a server or look after its gallery."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from fusereid.terminal.cli import DeviceOption, ModelOption

GalleryOption = Annotated[
    str, typer.Option(metavar="DIR|URL", envvar="FUSEREID_GALLERY", help="The gallery's folder, or redis://…")
]
FolderOption = Annotated[str, typer.Option(metavar="DIR", envvar="FUSEREID_GALLERY", help="The gallery's folder.")]
PortOption = Annotated[int | None, typer.Option(show_default="8000")]
NewFolder = Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")]
DEFAULT_GALLERY = "gallery"


def serve(
    gallery: GalleryOption = DEFAULT_GALLERY,
    model: Annotated[
        Path | None,
        typer.Option(
            metavar="BUNDLE",
            envvar="FUSEREID_MODEL",
            help="For a new gallery.",
            show_default="the gallery's own, or the shipped one",
        ),
    ] = None,
    host: Annotated[str | None, typer.Option(show_default="127.0.0.1", help="Any other needs FUSEREID_KEYS.")] = None,
    port: PortOption = None,
    device: DeviceOption = "auto",
    retention_days: Annotated[float | None, typer.Option(help="Erase crops once they are this old.")] = None,
) -> None:
    """Index crops and answer queries over HTTP."""
    from fusereid_server import serving
    from fusereid_server.settings import Settings

    options = {"host": host, "port": port, "device": device, "retention_days": retention_days}
    serving.serve(Settings.load(gallery=gallery, model=model, **options))


def demo(model: ModelOption = None, port: PortOption = None) -> None:
    """Fill a temporary gallery with drawn people, show one query, and leave the server running."""
    from fusereid_server.demo import run_demo

    _tidy_up_on_sigterm()
    run_demo(model, port)


def backup(out: NewFolder, gallery: FolderOption = DEFAULT_GALLERY) -> None:
    """Copy a gallery, even while it is being served."""
    from fusereid_server.storage.locations import folder_only
    from fusereid_server.storage.sqlite.backup import copy_gallery

    _tidy_up_on_sigterm()
    print(f"Backed up {copy_gallery(folder_only(gallery), out):,} crops to {out}")


def restore(backup: Path, gallery: FolderOption = DEFAULT_GALLERY) -> None:
    """Check a backup and copy it into a new gallery folder."""
    from fusereid_server.storage.locations import folder_only
    from fusereid_server.storage.sqlite.backup import copy_gallery

    _tidy_up_on_sigterm()
    print(f"Restored {copy_gallery(backup, folder_only(gallery)):,} crops to {gallery}")


def reembed(
    gallery: GalleryOption = DEFAULT_GALLERY,
    model: ModelOption = None,
    back: Annotated[bool, typer.Option("--back", help="Go back to the model from before the last change.")] = False,
    device: DeviceOption = "auto",
) -> None:
    """Move a gallery to another model, even while it is being served. Repeat the command to resume."""
    from contextlib import closing, nullcontext

    from fusereid.machine.cores import give_way
    from fusereid.model.bundle import Bundle
    from fusereid.model.embedder import Embedder
    from fusereid_server.gallery import reembedding
    from fusereid_server.gallery.bundles import bundle_of
    from fusereid_server.gallery.upgrading import state_of
    from fusereid_server.storage.locations import open_store

    give_way()
    named = Bundle.open(model)
    with (
        closing(open_store(gallery)) as store,
        bundle_of(store, reembedding.way_back(store), [named]) if back else nullcontext(named) as bundle,
    ):
        before, after = state_of(store).answering.fingerprint, bundle.manifest.fingerprint
        reembedding.reembed(store, bundle, Embedder.open(bundle, device), back)
        change = "as they were already" if before == after else f"in place of {before}"
        print(f"All {store.census().crops:,} crops are embedded by model {after}, {change}")


def migrate(
    to: Annotated[str, typer.Option(metavar="DIR|URL", envvar="FUSEREID_TO", help="A new folder, or an empty Redis.")],
    gallery: GalleryOption = DEFAULT_GALLERY,
) -> None:
    """Move a gallery between a folder and Redis. Stop its servers first; repeat the command to resume."""
    from fusereid_server.gallery import migrating

    print(
        f"Copied {migrating.migrate(gallery, to):,} crops. The old gallery still has them: erase it when you are done"
    )


def export_crops(out: NewFolder, gallery: GalleryOption = DEFAULT_GALLERY) -> None:
    """Write the stored crops to a folder to train or adapt on."""
    from fusereid_server.gallery import exporting

    _tidy_up_on_sigterm()
    print(f"Exported {exporting.export_crops(gallery, out):,} crops to {out}")


def _tidy_up_on_sigterm() -> None:
    """As on Ctrl-C, so that no unfinished folder of crops is left."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
