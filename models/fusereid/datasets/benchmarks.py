"""How Market-1501, MSMT17, MARS and VeRi name their files and their splits."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from fusereid.datasets.crop import Crop
from fusereid.datasets.listing import entries, pass_over
from fusereid.errors import FusereidError

TRAIN, QUERY, GALLERY = "bounding_box_train", "query", "bounding_box_test"
# For each part, the first of these folders that exists is read.
_FOLDERS = {
    TRAIN: (TRAIN, "image_train", "bbox_train", "mask_train_v2", "train_all", "train", "training"),
    QUERY: (QUERY, "image_query", "queries", "probe"),
    GALLERY: (GALLERY, "image_test", "bbox_test", "mask_test_v2", "gallery", "test", "testing", "val", "valid"),
}
SPLIT_NAMES = {"validation"}.union(*_FOLDERS.values())
# MSMT17 keeps its queries and its gallery in one folder, and tells them apart by these.
_LISTS = {TRAIN: ("list_train.txt", "list_val.txt"), QUERY: ("list_query.txt",), GALLERY: ("list_gallery.txt",)}
_MARKET = re.compile(r"(?P<person>-1|\d{1,7})_c(?P<camera>\d+)[s_]")  # VeRi's too. Eight digits would be a date.
_MARS = re.compile(r"(?P<person>00-1|\d{4})C(?P<camera>\d)T(?P<track>\d{4})F\d")
_MSMT = re.compile(r"(?P<person>\d{4})_\d+_(?P<camera>\d\d)_\d{4}(morning|noon|afternoon)_")

_MARKET_FRAME = re.compile(r"-?\d+_c(\d)s(\d)_(\d{6})_\d\d\.")
_MARKET_START, _MARKET_RATE = datetime(2015, 1, 1, tzinfo=UTC), 25
"""The names give no date, so this one stands in for it."""


class Part(NamedTuple):
    folder: Path
    listed: list[Path] | None = None
    """The pictures that belong to it, if not all in the folder do."""


def has_splits(root: Path) -> bool:
    """One folder called `gallery` or `train` among others is more likely a camera."""
    names = _subfolders(root).keys()
    splits = names & SPLIT_NAMES
    return len(splits) > 1 or any("_" in name or len(names) == 1 for name in splits)


def find_part(root: Path, part: str) -> Part | None:
    lists = [root / name for name in _LISTS[part] if (root / name).is_file()]
    folders = _subfolders(root)
    names = _FOLDERS[part] + (_FOLDERS[GALLERY] if lists and part == QUERY else ())
    if not (folder := next((folders[name] for name in names if name in folders), None)):
        return None
    lines = [line for each in lists for line in each.read_text("utf-8-sig", "replace").splitlines() if line.strip()]
    listed = sorted(folder / line.split()[0] for line in lines)
    if missing := next((path for path in listed if not path.is_file()), None):
        raise FusereidError(f"{' or '.join(map(str, lists))} lists {missing}, and there is no such file")
    return Part(folder, listed if lists else None)


def parse_name(path: Path) -> re.Match[str] | None:
    return _MARKET.match(path.name) or _MARS.match(path.name) or _MSMT.match(path.name)


def read_names(paths: list[Path], root: Path) -> list[Crop]:
    crops, junk = [], []
    for path in paths:
        if not (name := parse_name(path)):
            raise FusereidError(
                f"cannot tell which camera took {path}. Put the pictures in a folder for each camera, "
                "list them in a CSV, or name them as Market-1501 does"
            )
        if name["person"].endswith("-1"):
            junk.append(path)
            continue
        # Person 0000 is a distractor, which stays and matches nobody. In MSMT17 it is a person like any other.
        person = name["person"] if int(name["person"]) or name.re is _MSMT else None
        track = f"{name['person']}-{name['track']}" if name.re is _MARS else None  # Each person's count from 1.
        crops.append(Crop(path, f"c{int(name['camera'])}", person, track))
    pass_over("junk, person -1", junk, root)
    return crops


def with_market_times(crops: list[Crop], root: Path) -> list[Crop]:
    """A camera's recordings follow each other. Each is as long as its last frame in any split under `root`."""
    names = [_MARKET_FRAME.match(crop.path.name) for crop in crops]
    if not all(names) or all(int(name[3]) < 100 for name in names if name):  # Converted sets count shots there.
        return crops
    lengths: dict[tuple[str, str], int] = {}
    for name in filter(None, (_MARKET_FRAME.match(path.name) for path in root.glob("*/*"))):
        lengths[name[1], name[2]] = max(lengths.get((name[1], name[2]), 0), int(name[3]))
    starts = {key: sum(lengths[other] for other in lengths if other[0] == key[0] and other < key) for key in lengths}
    frames = [starts.get((name[1], name[2]), 0) + int(name[3]) for name in names if name]
    times = (_MARKET_START + timedelta(seconds=frame / _MARKET_RATE) for frame in frames)
    return [replace(crop, time=crop.time or time) for crop, time in zip(crops, times, strict=True)]


def _subfolders(root: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in entries(root) if path.is_dir()}
