"""The pictures in a folder, and telling the user what was left out."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from fusereid.terminal.console import console

SUFFIXES = {f".{each}" for each in "jpg jpeg jpe jfif png webp bmp tif tiff heic heif hif avif".split()}  # noqa: SIM905
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")  # Made by macOS's zip tool and by Synology.


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not _hidden(path.name))


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def pictures(root: Path, table: Path | None = None) -> list[Path]:
    """In a stable order. Everything else is reported, except the `table` that is being read."""

    def fail(error: OSError) -> None:
        raise error

    found, left = [], defaultdict[str, list[Path]](list)
    for folder, subfolders, files in os.walk(root, onerror=fail, followlinks=True):
        left["hidden"] += [Path(folder, name) for name in subfolders + files if _hidden(name)]
        subfolders[:] = [name for name in subfolders if not _hidden(name)]
        for path in (Path(folder, name) for name in files if not _hidden(name)):
            if is_picture(path):
                found.append(path)
            elif path.suffix.lower() not in (".csv", ".tsv"):
                left["not a picture by its ending"].append(path)
            elif path != table:
                left["a table, which is read if you give its path"].append(path)
    for reason, paths in left.items():
        pass_over(reason, paths, root)
    return sorted(found)


def pass_over(reason: str, paths: Collection[Path], root: Path) -> None:
    if paths:
        console.print(f"Passing over {len(paths):,} ({reason}): {some(str(path.relative_to(root)) for path in paths)}")


def some(names: Iterable[str], most: int = 4) -> str:
    distinct = sorted(set(names))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most:,} more" if len(distinct) > most else "")


def _hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS
