"""Backing up and restoring. A backup is itself a gallery folder."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from fusereid.errors import FusereidError
from fusereid.machine.files import new_folder
from fusereid_server.gallery.embedded.folder import AUDIT, SNAPSHOT, STORE
from fusereid_server.gallery.embedded.store import Store


def copy_gallery(source: Path, out: Path) -> int:
    """Copy a gallery as it stood at one moment, even while it is served; check the copy and count its crops."""
    with closing(Store(source / STORE)) as store, new_folder(out, 0o700) as folder:
        (folder / STORE).touch(0o600)
        with store.database.reading() as reader, closing(sqlite3.connect(folder / STORE)) as copy:
            reader.backup(copy)
        with closing(Store(folder / STORE)) as copied, copied.database.reading() as reader:
            if (verdict := reader.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise FusereidError(f"{source / STORE} is damaged, so it was not copied: {verdict}")
            count = copied.crop_count()
        for name in (AUDIT, SNAPSHOT):
            if (source / name).exists():
                shutil.copy(source / name, folder)
        return count
