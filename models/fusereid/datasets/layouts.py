"""What each level of folders stands for: as a user states it, or where the tree leaves no doubt."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from fusereid.datasets.benchmarks import SPLIT_NAMES, parse_name, read_names
from fusereid.datasets.crop import Crop
from fusereid.datasets.listing import some
from fusereid.errors import FusereidError

NAMES = "names"
"""The layout in which a benchmark's file names say everything, and folders nothing."""
SPLIT = "split/"
_FIELDS = ("camera", "person", "track")
_MOST_NUMBERED_CAMERAS = 32

_DATE = re.compile(
    r"(?<![\d.])((19|20)\d\d([-_. ]\d\d?[-_. ]\d\d?|[01]\d[0-3]\d)|\d\d?[-_. ]\d\d?[-_. ](19|20)\d\d(?!\d))"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t?ember|ober)?"
_NUMBERED = r"[-_ =]?\d+"
# What a level holds if all its names match.
_KINDS = {
    "dates or times": rf"20\d\d([-_.]?[01]\d)?|\d\d([-_.:h]\d\d){{1,2}}|2\d[01]\d[0-3]\d|1\d{{9}}(\d{{3}})?"
    rf"|\d\d? ?(h|am|pm)|[\d _-]*{_MONTH}[\d ,_-]*|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?"
    rf"|(day|week|hour|h){_NUMBERED}|morning|noon|afternoon|evening|night|day",
    "cameras": rf"(c|ch|channel|view){_NUMBERED}|(.*[-_ ])?cam(era)?([-_ \d].*|[a-d])?"
    r"|(.*[-_ ])?(door|hall|lobby|entrance|exit|gate|corridor|yard|parking)([-_ \d].*)?",
    "people": rf"(person|pid|id|identity|subject){_NUMBERED}",
    "tracks": rf"(track|tracklet|tid)(_id)?{_NUMBERED}",
    "mere containers": r"images?|imgs?|crops?|frames|pictures|photos|data|persons?|people",
}


def check(layout: str) -> None:
    levels = layout.removeprefix(SPLIT).split("/")
    named = [level for level in levels if level != "*"]
    if levels != [NAMES] and ("camera" not in named or len(named) != len(set(named) & set(_FIELDS))):
        raise FusereidError(
            f"{layout!r} is not a layout. Give a word for each level of folders: camera, and if there are any, "
            "person, track, and * for a level that means nothing. Quote it for the shell, as in '*/camera'"
        )


def read(paths: list[Path], root: Path, layout: str) -> list[Crop]:
    if layout == NAMES:
        return read_names(paths, root)
    levels, crops = layout.removesuffix("/*").split("/"), []
    for path in paths:
        folders = _folders(path, root)
        if len(folders) < len(levels) or (len(folders) > len(levels) and not layout.endswith("/*")):
            raise FusereidError(
                f"{path} does not fit the layout {layout}. Give a word for each level of folders; "
                "a last * stands for any number of levels"
            )
        fields = {level: name for level, name in zip(levels, folders, strict=False) if level != "*"}
        try:
            crops.append(Crop.named(path, fields["camera"], fields.get("person", ""), fields.get("track", "")))
        except ValueError as error:
            raise FusereidError(f"{path}: {error}") from None
    return crops


def infer(paths: list[Path], root: Path, in_split: bool) -> str:
    rows = [_folders(path, root) for path in paths]
    depth = len(rows[0])
    if odd := next((path for path, row in zip(paths, rows, strict=True) if len(row) != depth), None):
        raise _doubt(root, f"{odd} and {paths[0]} lie at different depths", in_split, "camera/*")
    levels = [set(level) for level in zip(*rows, strict=True)]
    named = [(row, name) for path, row in zip(paths, rows, strict=True) if (name := parse_name(path))]
    if in_split and not depth and not named:
        raise _doubt(root.parent, f"{root.name} may be a camera, or a data set's split", False, "camera")
    if not depth:
        return NAMES
    if 2 * len(named) > len(paths):
        if all(len(level) == 1 for level in levels[:-1]) and all(row[-1] == name["person"] for row, name in named):
            return NAMES
        if len({(row[-1], name["camera"]) for row, name in named}) > len(levels[-1]) and _kind(levels[-1]) != "cameras":
            raise _doubt(root, "the file names give other cameras than the folders do", in_split, NAMES, "camera")
    if depth > 2:
        ignored = "*/" * (depth - 2)
        cause = f"{paths[0]} lies too deep"
        raise _doubt(root, cause, in_split, f"{ignored}person/camera", f"{ignored}*/camera", "camera/*")
    if doubt := _not_cameras(levels, in_split) or (_not_people(levels[0]) if depth == 2 else None):
        examples = ("camera/*", "*/camera", "camera/track", "camera/person", "person/camera")
        raise _doubt(root, doubt, in_split, *(examples if depth == 2 else ["camera"]))
    return "person/camera" if depth == 2 else "camera"


def _not_cameras(levels: Sequence[Collection[str]], in_split: bool) -> str | None:
    names = levels[-1]
    numbered = len(levels) == 1 and not in_split and all(re.fullmatch(r"[12]?\d", name) for name in names)
    if numbered or (kind := _kind(names)) == "cameras":  # With no other level for cameras, 10 and 11 are not hours.
        return None
    if kind:
        return f"{some(names)} look like {kind}, not cameras"
    most = len(levels[0]) if len(levels) == 2 else _MOST_NUMBERED_CAMERAS
    numbers = all(name.isdecimal() for name in names) and (len(names) > most or min(map(len, names)) > 3)
    return f"{some(names)} may be people or tracks, not cameras" if numbers or (in_split and len(levels) == 1) else None


def _not_people(names: Collection[str]) -> str | None:
    if (kind := _kind(names)) == "people":
        return None
    if kind:
        return f"{some(names)} look like {kind}, not people"
    return f"{some(names)} holds everything, and may be a person, a camera or neither" if len(names) == 1 else None


def _kind(level: Collection[str]) -> str | None:
    names = {name.lower() for name in level}
    if any(_DATE.search(name) for name in names) or _are_hours(names):
        return "dates or times"
    if len(names & SPLIT_NAMES) > 1 or names <= SPLIT_NAMES:
        return "a data set's splits"
    return next((kind for kind, form in _KINDS.items() if all(re.fullmatch(form, name) for name in names)), None)


def _are_hours(names: Collection[str]) -> bool:
    """People and cameras are counted from 0 or 1. A day's footage starts at any hour, or at 00."""
    if not all(re.fullmatch(r"[01]?\d|2[0-3]", name) for name in names):
        return False
    return "00" in names or (min(map(int, names)) > 1 and max(map(len, names)) == 2)


def _folders(path: Path, root: Path) -> tuple[str, ...]:
    return path.parts[len(root.parts) : -1]


def _doubt(root: Path, cause: str, in_split: bool, *examples: str) -> FusereidError:
    layouts = " or ".join(f"'{SPLIT * in_split}{example}'" for example in examples)
    return FusereidError(
        f"cannot tell how {root} is laid out: {cause}. Say what each level of folders is with --layout, "
        f"such as {layouts}, or list the crops in a CSV"
    )
