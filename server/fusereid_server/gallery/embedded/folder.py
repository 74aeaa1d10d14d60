"""The files of a gallery folder, and the lock on it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fusereid.errors import FusereidError
from fusereid.machine.files import sync

STORE = "gallery.sqlite"
SNAPSHOT = "index.npz"
AUDIT = "audit.log"
INCOMING = "incoming.sqlite"
"""The unfinished copy that `fusereid migrate` resumes."""
REEMBEDDING = "reembedding"
"""A subfolder with the unfinished copy that `fusereid reembed` resumes."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system releases the lock when the process ends, however it ends."""
    lock = FileLock(folder / "lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise FusereidError(f"the gallery {folder} is in use by another process; stop that one first") from None
    try:
        yield
    finally:
        lock.release()


def discard_reembedding(folder: Path) -> None:
    """An unfinished copy must not outlive an erasure or a change of labels."""
    if (folder / REEMBEDDING).exists():
        shutil.rmtree(folder / REEMBEDDING)
        sync(folder)
