"""Writing files and folders so that a crash leaves the old one or the new one, never half."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fusereid.errors import FusereidError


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
    """Yield a temporary folder, which becomes `folder` if the block succeeds. Nothing is overwritten."""
    require_unused(folder)
    folder = folder.resolve()
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(mode, parents=True)
    try:
        yield partial
        for path in (*partial.rglob("*"), partial):
            sync(path)
        partial.replace(folder)
        sync(folder.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
