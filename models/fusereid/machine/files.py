"""Writing files and folders so that a crash leaves the old one or the new one, never half."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fusereid.errors import FusereidError

_UNFINISHED = ".fusereid-unfinished"
_JANITOR = (
    "import shutil, signal, sys; signal.signal(signal.SIGTERM, signal.SIG_IGN); "
    "sys.stdin.read(); shutil.rmtree(sys.argv[1])"
)
"""A process that waits for its input to close, as it does even when its parent is killed."""


def owner_only(path: str, flags: int) -> int:
    """An opener for `open`, under which a new file can be read by its owner alone."""
    return os.open(path, flags, 0o600)


def sync(path: Path) -> None:
    """Force a file, or a folder's list of names, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which takes the place of `path` if the block succeeds."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
        sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FusereidError(f"{folder} already exists and is not an empty folder; choose another or remove it")


@contextmanager
def new_folder(folder: Path, mode: int = 0o777) -> Iterator[Path]:
    """Yield a temporary folder, which becomes `folder` if the block succeeds. Nothing is overwritten.

    It may hold crops, so it goes however this process ends. One that a power cut left is in plain sight, and goes
    when the next is made beside it.
    """
    from filelock import FileLock, Timeout  # The base install has none, and makes no folders.

    require_unused(folder)
    folder = folder.resolve()
    for left in folder.parent.glob(f"*{_UNFINISHED}"):
        with suppress(Timeout, OSError), FileLock(left / "lock", timeout=0):
            shutil.rmtree(left)
    holder = folder.with_name(f"{folder.name}.{os.getpid()}{_UNFINISHED}")
    janitor = [sys.executable, "-I", "-S", "-c", _JANITOR, str(holder)]
    with subprocess.Popen(janitor, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True):
        holder.mkdir(0o700, parents=True)
        with FileLock(holder / "lock"):
            (partial := holder / "contents").mkdir(mode)
            yield partial
            for path in (*partial.rglob("*"), partial):
                sync(path)
            partial.replace(folder)
            sync(folder.parent)
