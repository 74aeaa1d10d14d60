"""Finding crops on disk, and telling the user how they were read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fusereid.datasets import layouts
from fusereid.datasets.benchmarks import GALLERY, QUERY, TRAIN, Part, find_part, has_splits, with_market_times
from fusereid.datasets.crop import Crop
from fusereid.datasets.crop_table import read_table
from fusereid.datasets.listing import entries, is_picture, pass_over, pictures, some
from fusereid.errors import FusereidError
from fusereid.terminal.console import console

__all__ = ["GALLERY", "QUERY", "TABLE", "TRAIN", "Split", "describe", "find_crops", "find_split", "merge"]
TABLE = "crops.csv"
_PARTS = {TRAIN: "training", QUERY: "query", GALLERY: "test"}


@dataclass(frozen=True)
class Split:
    queries: list[Crop]
    gallery: list[Crop]


def find_crops(location: Path, part: str = TRAIN, layout: str | None = None) -> list[Crop]:
    """List the crops at `location`, in a stable order. Of a data set with splits, those of one `part`."""
    root, split = _locate(location, layout)
    if not split:
        return _read(Part(root), layout, in_split=False)
    if not (found := find_part(root, part)):
        raise FusereidError(
            f"{root} looks like a data set in splits, and has no {_PARTS[part]} split. Give the path of the folder "
            "to read, or say what each level of folders is with --layout, such as camera or '*/person/camera'"
        )
    pass_over(f"not the {_PARTS[part]} split", [path for path in entries(root) if path != found.folder], root)
    return _read(found, layout and layout.removeprefix(layouts.SPLIT), in_split=True)


def find_split(location: Path, layout: str | None = None) -> Split:
    """Queries and gallery: the data set's own, or else each person's first crop in each camera against all."""
    gallery = find_crops(location, GALLERY, layout)
    root, split = _locate(location, layout)
    if split and find_part(root, QUERY):
        queries = find_crops(location, QUERY, layout)
        crops = with_market_times(queries + gallery, root)
        return Split(crops[: len(queries)], crops[len(queries) :])
    in_order = sorted(gallery, key=lambda crop: (crop.time.timestamp() if crop.time else 0, crop.path))
    first = {(crop.person, crop.camera): crop for crop in reversed(in_order) if crop.person is not None}
    if not first:
        raise FusereidError(f"{location} has no person labels; use DIR/<person>/<camera>/* or a person column")
    console.print("Taking each person's first crop in each camera as a query. Published scores use other queries")
    return Split(list(first.values())[::-1], gallery)


def merge(sources: Sequence[Sequence[Crop]]) -> list[Crop]:
    """Join data sets, keeping person 7 or camera 1 of one apart from its namesake in another."""
    return [
        replace(crop, camera=f"{number}/{crop.camera}", person=crop.person and f"{number}/{crop.person}")
        for number, crops in enumerate(sources)
        for crop in crops
    ]


def describe(crops: Sequence[Crop]) -> str:
    """Counts and no names, since it also goes into a bundle's manifest."""
    people = len({crop.person for crop in crops} - {None})
    cameras = len({crop.camera for crop in crops})
    return f"{len(crops):,} crops, {f'{people:,} people' if people else 'no labels'}, {cameras} cameras"


def _locate(location: Path, layout: str | None) -> tuple[Path, bool]:
    """Where the data starts, and whether it is in splits. Unzipping often leaves it inside a folder or two."""
    if not location.exists():
        raise FusereidError(f"{location} does not exist")
    if layout is not None:
        layouts.check(layout)
        if location.is_file():
            raise FusereidError(f"--layout is for folders, and {location} is a file")
        if not layout.startswith(layouts.SPLIT):
            return location, False
    root = location
    while root.is_dir() and not _table_in(root):
        if has_splits(root):
            return root, True
        inside = [path for path in entries(root) if is_picture(path) or path.is_dir()]
        if len(inside) != 1 or not inside[0].is_dir():
            root = location
            break
        root = inside[0]
    return root, layout is not None


def _table_in(folder: Path) -> Path | None:
    tables = [path for path in folder.iterdir() if path.name.lower() == TABLE]
    if len(tables) > 1:
        raise FusereidError(f"there are both {tables[0]} and {tables[1]}; give the path of the one to read")
    return tables[0] if tables else None


def _read(part: Part, layout: str | None, in_split: bool) -> list[Crop]:
    source = part.folder
    if source.is_file():
        crops, form = read_table(source), "a table"
    elif not layout and (table := _table_in(source)):
        crops, form = read_table(table), f"{table.name} lists it"
        listed = {crop.path.absolute() for crop in crops}
        pass_over(
            "not in the table", [path for path in pictures(source, table) if path.absolute() not in listed], source
        )
    elif paths := pictures(source) if part.listed is None else part.listed:
        layout = layout or layouts.infer(paths, source, in_split)
        crops = layouts.read(paths, source, layout)
        form = "a benchmark's file names" if layout == layouts.NAMES else f"the layout {layout}"
    else:
        crops, form = [], ""
    if not crops:
        raise FusereidError(f"found no pictures in {source}")
    console.print(f"Reading {source} as {form}")
    _show_names(crops)
    return crops


def _show_names(crops: Sequence[Crop]) -> None:
    for title, field in (("cameras", "camera"), ("people", "person"), ("tracks", "track"), ("times", "time")):
        if values := [value for crop in crops if (value := getattr(crop, field))]:
            shown = (
                f"{min(values):%Y-%m-%d %H:%M:%S} to {max(values):%Y-%m-%d %H:%M:%S} UTC"
                if field == "time"
                else some(values)
            )
            without = f" (none for {len(crops) - len(values):,} of the crops)" if len(values) < len(crops) else ""
            console.print(f"  {title}: {shown}{without}")
