"""Moving a gallery to another model: a copy is built beside it, and takes its place in one step."""

from contextlib import closing
from pathlib import Path

from fusereid.errors import FusereidError
from fusereid.machine.files import sync
from fusereid.model.bundle import Manifest
from fusereid.model.embedder import Embedder
from fusereid.model.imaging import Size
from fusereid.terminal.console import console, progress_bar
from fusereid_server.gallery.archive import in_batches
from fusereid_server.gallery.crops import Packed, embed_again
from fusereid_server.gallery.embedded.folder import REEMBEDDING, SNAPSHOT, STORE, discard_reembedding, locked
from fusereid_server.gallery.embedded.store import Store
from fusereid_server.gallery.entries import Space


def reembed(folder: Path, manifest: Manifest, embedder: Embedder) -> int:
    """Return the number of crops. If it is stopped, the gallery is as it was, and a second call resumes."""
    space = Space.of(manifest)
    path = folder / REEMBEDDING / f"{manifest.fingerprint}.sqlite"
    Store(folder / STORE).close()  # Say "not a gallery" before leaving a lock file there.
    with locked(folder):
        with closing(Store(folder / STORE)) as old:
            count = old.crop_count()
            if old.space == space:
                return count
            path.parent.mkdir(0o700, exist_ok=True)
            with closing(Store(path, space)) as new:
                _copy(old, new, manifest.size, embedder)
        # SQLite removes its log when the last connection closes. One that is left would corrupt the new file.
        if any(file.with_name(f"{file.name}-wal").exists() for file in (folder / STORE, path)):
            raise FusereidError("another program, such as a backup, has the gallery open; repeat the command after it")
        path.replace(folder / STORE)
        sync(folder)
        (folder / SNAPSHOT).unlink(missing_ok=True)
        discard_reembedding(folder)
    return count


def _copy(old: Store, new: Store, size: Size, embedder: Embedder) -> None:
    done = new.crop_count()
    if done:
        console.print(f"Resuming after {done:,} crops")
    with progress_bar() as bar:
        line = bar.add_task("Re-embedding", total=old.crop_count(), completed=done)
        headers = old.headers()
        for batch in in_batches(headers[headers["row"] > new.last_row()]):
            crops = old.read(batch).crops
            new.write(Packed.of(new.space, crops, batch["added_at"], embed_again(crops, size, embedder)))
            bar.advance(line, len(crops))
