"""The commands that run a server or look after its gallery."""

from pathlib import Path
from typing import Annotated

import typer

from fusereid.cli import DeviceOption, ModelOption

GalleryOption = Annotated[Path, typer.Option(metavar="DIR", envvar="FUSEREID_GALLERY", help="The gallery's folder.")]
PortOption = Annotated[int | None, typer.Option(show_default="8000")]
NewFolder = Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")]
DEFAULT_GALLERY = Path("gallery")


def serve(
    gallery: GalleryOption = DEFAULT_GALLERY,
    model: ModelOption = None,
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

    run_demo(model, port)


def backup(out: NewFolder, gallery: GalleryOption = DEFAULT_GALLERY) -> None:
    """Copy a gallery, even while it is being served."""
    from fusereid_server.gallery.backup import copy_gallery

    print(f"Backed up {copy_gallery(gallery, out):,} crops to {out}")


def restore(backup: Path, gallery: GalleryOption = DEFAULT_GALLERY) -> None:
    """Check a backup and copy it into a new gallery folder."""
    from fusereid_server.gallery.backup import copy_gallery

    print(f"Restored {copy_gallery(backup, gallery):,} crops to {gallery}")


def reembed(gallery: GalleryOption = DEFAULT_GALLERY, model: ModelOption = None, device: DeviceOption = "auto") -> None:
    """Move a gallery to another model. Stop its server first; repeat the command to resume."""
    from fusereid.bundle import Bundle
    from fusereid.embedder import Embedder
    from fusereid_server.gallery import reembedding

    bundle = Bundle.open(model)
    count = reembedding.reembed(gallery, bundle.manifest, Embedder.open(bundle, device))
    print(f"All {count:,} crops of {gallery} are embedded by model {bundle.manifest.fingerprint}")


def export_crops(out: NewFolder, gallery: GalleryOption = DEFAULT_GALLERY) -> None:
    """Write the stored crops to a folder to train or adapt on."""
    from fusereid_server.gallery import crop_export

    print(f"Exported {crop_export.export_crops(gallery, out):,} crops to {out}")
