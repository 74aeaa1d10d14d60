"""Finding crops on disk, in the four forms that users keep them in."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fusereid.datasets.crop import Crop
from fusereid.datasets.crop_table import read_table
from fusereid.errors import FusereidError

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"}
TRAIN, QUERY, GALLERY = "bounding_box_train", "query", "bounding_box_test"
TABLE = "crops.csv"
_MARKET_NAME = re.compile(r"(-1|\d+)_c(\d+)[s_]")
_FORMS = "Market-1501's layout, DIR/<camera>/*, DIR/<person>/<camera>/* or a CSV file"


@dataclass(frozen=True)
class Split:
    queries: list[Crop]
    gallery: list[Crop]


def find_crops(location: Path, market_folder: str = TRAIN) -> list[Crop]:
    """List the crops at `location`, in a stable order. In Market's layout, those of `market_folder`."""
    if not location.exists():
        raise FusereidError(f"{location} does not exist")
    if location.is_file():
        crops = read_table(location)
    elif (location / TABLE).is_file():
        crops = read_table(location / TABLE)
    elif any((location / folder).is_dir() for folder in (TRAIN, GALLERY)):
        return find_crops(location / market_folder)
    else:
        crops = _read_tree(location)
    if not crops:
        raise FusereidError(f"found no pictures in {location}; expected {_FORMS}")
    return crops


def find_split(location: Path) -> Split:
    """Queries and gallery: Market's own, or else each person's first crop in each camera against all."""
    gallery = find_crops(location, GALLERY)
    if (location / GALLERY).is_dir():
        return Split(find_crops(location, QUERY), gallery)
    first = {(crop.person, crop.camera): crop for crop in reversed(gallery) if crop.person is not None}
    if not first:
        raise FusereidError(f"{location} has no person labels; use DIR/<person>/<camera>/* or a person column")
    return Split(list(first.values())[::-1], gallery)


def merge(sources: Sequence[Sequence[Crop]]) -> list[Crop]:
    """Join data sets, keeping person 7 or camera 1 of one apart from its namesake in another."""
    return [
        replace(crop, camera=f"{number}/{crop.camera}", person=crop.person and f"{number}/{crop.person}")
        for number, crops in enumerate(sources)
        for crop in crops
    ]


def describe(crops: Sequence[Crop]) -> str:
    people = len({crop.person for crop in crops} - {None})
    cameras = len({crop.camera for crop in crops})
    return f"{len(crops):,} crops, {f'{people:,} people' if people else 'no labels'}, {cameras} cameras"


def _read_tree(root: Path) -> list[Crop]:
    paths = sorted(_pictures(root))
    by_depth: dict[int, list[Path]] = {}
    for path in paths:
        by_depth.setdefault(len(path.relative_to(root).parts), []).append(path)
    if len(by_depth) > 1:
        odd, usual = (group[0] for group in sorted(by_depth.values(), key=len)[:2])
        raise FusereidError(f"{odd} and {usual} lie at different depths; expected {_FORMS}")
    match list(by_depth):
        case [1]:
            return list(_read_market_names(paths))
        case [2]:
            return [Crop(path, camera=path.parent.name) for path in paths]
        case [3]:
            return [Crop(path, camera=path.parent.name, person=path.parent.parent.name) for path in paths]
        case []:
            return []
    raise FusereidError(f"{paths[0]} lies too deep; expected {_FORMS}")


def _read_market_names(paths: list[Path]) -> Iterator[Crop]:
    for path in paths:
        name = _MARKET_NAME.match(path.name)
        if not name:
            raise FusereidError(f"cannot tell which camera took {path}; expected {_FORMS}")
        person, camera = name.groups()
        if person != "-1":  # Junk. Person 0000 is a distractor: it stays, and matches nobody.
            yield Crop(path, camera=f"c{int(camera)}", person=person if int(person) else None)


def _pictures(root: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for folder, subfolders, files in os.walk(root, onerror=fail, followlinks=True):
        # Hidden names cover macOS's "._" twins; the others are made by its zip tool and by Synology.
        subfolders[:] = [name for name in subfolders if name[0] != "." and name not in ("__MACOSX", "@eaDir")]
        paths = (Path(folder, name) for name in files if name[0] != ".")
        yield from (path for path in paths if path.suffix.lower() in SUFFIXES)
