"""The files of a gallery folder, the lock on it, and the disk space that it holds back."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fusereid.errors import FusereidError
from fusereid.machine.files import owner_only
from fusereid_server.faults import Full, Unusable

STORE, SNAPSHOT, AUDIT, RESERVE = "gallery.sqlite", "index.npz", "audit.log", "reserve"
RESERVED_BYTES = 32 * 2**20
"""Enough to erase the largest crop. Uploads leave as much again free."""


@contextmanager
def locked(folder: Path, why: str = "") -> Iterator[None]:
    """The operating system releases the lock when the process ends, however it ends."""
    try:
        held = FileLock(folder / "lock", thread_local=False).acquire(blocking=False)
    except Timeout:
        raise FusereidError(f"the gallery {folder} {why}is in use by another process; stop that one first") from None
    with held:
        yield


def hold_reserve(folder: Path) -> bool:
    """Erasing needs room too, so a file takes some up that nothing else can fill. True if it has all of it."""
    with suppress(OSError), open(folder / RESERVE, "ab", 0, opener=owner_only) as file:
        noise = b""
        while (missing := RESERVED_BYTES - file.tell()) > 0:
            file.write((noise := noise or os.urandom(2**20))[:missing])  # A file system could compress zeros away.
        return True
    return False


def spending_reserve[Result](folder: Path, work: Callable[..., Result], *arguments: object) -> Result:
    """Do the work; if the disk is full, give the reserve up and do it again."""
    try:
        return work(*arguments)
    except Full, Unusable:
        (folder / RESERVE).unlink(missing_ok=True)
        return work(*arguments)


def require_room(folder: Path, size: int, reusable: Callable[[], int]) -> None:
    """Erasing frees room inside the store and none on the disk, so that room stands in for some of the margin."""
    held = hold_reserve(folder)
    short = RESERVED_BYTES + 2 * max(0, size) - shutil.disk_usage(folder).free
    if not held or (short > 0 and short > min(reusable(), RESERVED_BYTES * 3 // 4)):
        raise Full("the gallery's disk is full; nothing more was stored. Erase crops or free space")
