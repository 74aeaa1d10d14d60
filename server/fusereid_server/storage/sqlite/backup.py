"""Backing up and restoring. A backup is itself a gallery folder, in the format that it had."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from fusereid.errors import FusereidError
from fusereid.machine.files import new_folder
from fusereid_server.storage.sqlite.database import Database
from fusereid_server.storage.sqlite.folder import AUDIT, SNAPSHOT, STORE
from fusereid_server.storage.sqlite.tables import format_of, require_store


def copy_gallery(source: Path, out: Path) -> int:
    """Copy a gallery as it stood at one moment, even while it is served; check the copy and count its crops."""
    with closing(Database(require_store(source))) as database, new_folder(out, 0o700) as folder:
        format_of(database)
        (folder / STORE).touch(0o600)
        with database.reading() as reader, closing(sqlite3.connect(folder / STORE)) as copy:
            reader.backup(copy)
        with closing(Database(folder / STORE)) as copied:
            if (verdict := copied.select("PRAGMA integrity_check(1)")[0][0]) != "ok":
                raise FusereidError(f"{source / STORE} is damaged, so it was not copied: {verdict}")
            count: int = copied.select("SELECT count(*) FROM crops")[0][0]
        for name in (AUDIT, SNAPSHOT):
            if (source / name).exists():
                shutil.copy(source / name, folder)
        return count
