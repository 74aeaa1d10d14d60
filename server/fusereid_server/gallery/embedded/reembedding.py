"""Moving a gallery to another model: a copy is built beside it, and takes its place in one step."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from fusereid.bundle import Manifest
from fusereid.console import console, progress_bar
from fusereid.embedder import Embedder
from fusereid.errors import FusereidError, ImageError
from fusereid.features import pack
from fusereid.files import sync
from fusereid.imaging import Pixels, Size, decode
from fusereid_server.gallery.entries import Space, new_entries
from fusereid_server.gallery.folder import REEMBEDDING, SNAPSHOT, STORE, discard_reembedding, locked
from fusereid_server.gallery.store import Store, Stored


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
        for crops in old.batches(new.last_row()):
            features = embedder.embed([_pixels(crop, size) for crop in crops])
            slots = np.array([crop.slot for crop in crops])
            added_at = old.vectors(np.sort(slots))[0]["added_at"][slots.argsort().argsort()]
            moved = [replace(crop, slot=slot) for slot, crop in enumerate(crops, done)]
            entries = new_entries(
                new.space, [crop.row for crop in crops], added_at, [c.record for c in crops], features
            )
            new.put(moved, entries, pack(features.parts))
            done += len(crops)
            bar.update(line, completed=done)


def _pixels(crop: Stored, size: Size) -> Pixels:
    try:
        return decode(crop.image, size)
    except ImageError as error:
        raise ImageError(f"crop {crop.record.id}: {error}. Erase it, then repeat the command") from error
