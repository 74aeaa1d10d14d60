"""Whether `match_probability` stays honest on spoilt crops and repeated frames, over HTTP.

    python benchmarks/flaws.py DATASET [--ordinary 450] [--model BUNDLE]
    python benchmarks/flaws.py FRAMES --truth gt.txt

DATASET has queries and a gallery, as for `fusereid evaluate`. FRAMES is a folder of one camera's video frames, and
gt.txt its ground truth in MOT's format. Every figure is the percentage of queries whose top result reaches 0.9.
"""

import argparse
import io
import itertools
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
from PIL import Image, ImageFilter

from fusereid.datasets.folders import find_split
from fusereid.model.imaging import Pixels, resize
from harness import Server, post, wait_for_links

SIZE = (128, 64)
QUERIES, SPOILT, CONFIDENT = 200, (5, 20, 80), 0.9


def saved(pixels: np.ndarray, kind: str = "BMP", **options: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)).clip(0, 255).astype(np.uint8)).save(
        file, kind, **options
    )
    return file.getvalue()


def grey(pixels: Pixels) -> np.ndarray:
    return pixels.mean(2, keepdims=True)


FLAWS = {
    "none": lambda crop, _: saved(crop),
    "grey, dim and noisy": lambda crop, source: saved(grey(crop) * 0.35 + source.normal(0, 9, crop.shape)),
    "grey": lambda crop, _: saved(grey(crop)),
    "glare": lambda crop, _: saved(crop * 0.3 + 185),
    "coloured light": lambda crop, _: saved(crop * np.array([1.2, 0.7, 0.15])),
    "heavy blur": lambda crop, _: saved(np.asarray(Image.fromarray(crop).filter(ImageFilter.GaussianBlur(6)))),
    "blank": lambda crop, source: saved(source.normal(source.uniform(100, 140), 1, crop.shape)),
    "narrow band": lambda crop, _: saved(100 + grey(crop) * 7 / 255),
    "sliver": lambda crop, _: saved(crop[:, 31:33]),
    "legs hidden": lambda crop, _: saved(np.where(np.arange(SIZE[0])[:, None, None] < 56, crop, (120, 80, 50))),
    "inverted infrared": lambda crop, _: saved(255 - grey(crop)),
    "a railing": lambda crop, _: saved(np.where(np.arange(SIZE[1])[:, None] % 16 < 4, 200, crop)),
    # No constant of the search was chosen on the kinds below.
    "heavy JPEG": lambda crop, _: saved(crop, "JPEG", quality=2),
    "pixelation": lambda crop, _: saved(np.asarray(Image.fromarray(crop).reduce(8)).repeat(8, 0).repeat(8, 1)),
    "fog": lambda crop, _: saved(crop * 0.25 + np.array([140, 145, 150])),
    "upside down": lambda crop, _: saved(crop[::-1]),
    "motion blur": lambda crop, _: saved(np.mean([np.roll(crop, step, 1) for step in range(-8, 9)], 0)),
    "rain": lambda crop, source: saved(crop + 110.0 * (source.random((8, SIZE[1], 1)) < 0.15).repeat(16, 0)),
    "a wire fence": lambda crop, _: saved(np.where(np.indices((*SIZE, 1)).sum(0) % 14 < 2, 170, crop)),
}
"""From a crop and a random generator to a file."""


class Seen(NamedTuple):
    pixels: Pixels
    camera: str
    person: str | None


def store(http: httpx.Client, crops: list[Seen], flaw: str = "none", **fields: object) -> None:
    """The server is not told who they are: a crop's person is only a part of its id."""
    source = np.random.default_rng(1)
    for batch in (crops[start : start + 50] for start in range(0, len(crops), 50)):
        images = [FLAWS[flaw](crop.pixels, source) for crop in batch]
        ids = [f"{crop.person}_{time.monotonic_ns()}{place}" for place, crop in enumerate(batch)]
        post(http, "/gallery", *images, camera_id=[c.camera for c in batch], id=ids, **fields).raise_for_status()
    wait_for_links(http)


def ask(http: httpx.Client, crops: list[Seen], flaw: str = "none") -> np.ndarray:
    """[the top result's probability or whether it is right, query]"""
    source = np.random.default_rng(2)
    replies = (post(http, "/query", FLAWS[flaw](crop.pixels, source), top_k=1) for crop in crops)
    best = [reply.raise_for_status().json()["results"][0] for reply in replies]
    right = [match["id"].startswith(f"{crop.person}_") for match, crop in zip(best, crops, strict=True)]
    return np.array([[match["match_probability"] for match in best], right])


def percent(chances: np.ndarray) -> str:
    return f"{100 * np.mean(chances >= CONFIDENT):8.1f}"


def erase(http: httpx.Client, **conditions: object) -> None:
    http.delete("/gallery", params=conditions or {"everything": True}).raise_for_status()


def flaws(
    http: httpx.Client, ordinary: list[Seen], spoilt: list[Seen], present: list[Seen], absent: list[Seen]
) -> None:
    """Strangers who share a flaw. `present` are other crops of the people in `spoilt`."""
    store(http, ordinary)
    print(f"{len(ordinary):,} ordinary crops. Absent people among {SPOILT} spoilt, and present ones among the most")
    for flaw in FLAWS:
        later, figures = time.time() + 60, []
        for start, end in itertools.pairwise((0, *SPOILT)):
            store(http, spoilt[start:end], flaw, captured_at=later)
            figures.append(percent(ask(http, absent, flaw)[0]))
        print(f"  {flaw:20}", *figures, " |", percent(ask(http, present, flaw).prod(0)), flush=True)
        erase(http, since=later - 1)
    erase(http)


def data_set(http: httpx.Client, folder: Path, ordinary: int) -> None:
    split, source = find_split(folder), np.random.default_rng(0)
    gone = set(source.permutation(sorted({crop.person for crop in split.queries}))[:QUERIES])
    queries, gallery = (list(source.permutation(np.array(crops))) for crops in (split.queries, split.gallery))
    gallery = [crop for crop in gallery if crop.person not in gone]
    spoilt, gallery = gallery[: max(SPOILT)], gallery[max(SPOILT) :][:ordinary]
    present = [q for q in queries if any(q.person == crop.person and q.camera != crop.camera for crop in spoilt)]
    absent = [crop for crop in queries if crop.person in gone]
    groups = gallery, spoilt, present[: QUERIES // 2], absent[:QUERIES]
    flaws(http, *([Seen(crop.pixels(SIZE), crop.camera, crop.person) for crop in group] for group in groups))


def cut(frames: Path, truth: Path) -> tuple[list[list[Seen]], list[Pixels]]:
    """The tracks of the fullest frame, who are surely different people, and patches in which nobody stands."""
    rows, source = np.loadtxt(truth, delimiter=","), np.random.default_rng(0)
    together = rows[rows[:, 0] == np.bincount(rows[:, 0].astype(int)).argmax(), 1]
    tracks, patches = defaultdict(list), []
    for number, path in enumerate(sorted(frames.glob("*.jpg")), 1):
        frame, here = Image.open(path), rows[rows[:, 0] == number]
        corners = np.hstack([here[:, 2:4], here[:, 2:4] + here[:, 4:6]])
        for track, box in zip(here[:, 1], corners, strict=True):
            if track in together:
                tracks[track].append(Seen(resize(frame.crop(tuple(box)), SIZE), "video", str(int(track))))
        # Where somebody stands at another time, so that it is ground.
        patch = (other := source.choice(rows))[[2, 3, 2, 3]] + (0, 0, *other[4:6])
        if not ((corners[:, :2] < patch[2:]) & (corners[:, 2:] > patch[:2])).all(1).any():
            patches.append(resize(frame.crop(tuple(patch)), SIZE))
    return list(tracks.values()), patches


def video(http: httpx.Client, frames: Path, truth: Path) -> None:
    """The first half of a track is stored, and its last quarter asked for."""
    (tracks, patches), source = cut(frames, truth), np.random.default_rng(0)
    early, late = [track[: len(track) // 2] for track in tracks], [track[-len(track) // 4 :] for track in tracks]

    def some(groups: list[list[Seen]], count: int) -> list[Seen]:
        crops = list(itertools.chain(*groups))
        return [crops[row] for row in source.permutation(len(crops))[:count]]

    half = len(tracks) // 2
    stored = some(early[:half], 450 + max(SPOILT))
    asked = some(late[:half], QUERIES // 2), some(late[half:], QUERIES)
    flaws(http, stored[max(SPOILT) :], stored[: max(SPOILT)], *asked)

    print("People and frames of each: absent people, present ones, and the present ones' mean probability")
    for people, step in itertools.product((1, 3, len(tracks) - 1), (10_000, 10, 1)):
        present, absent = [], []
        for turn in range(len(tracks)):
            order = np.roll(np.arange(len(tracks)), turn)
            for track in order[:people]:
                store(http, early[track][::-step])
            present.append(ask(http, late[order[0]][::4]).prod(0))
            absent.append(ask(http, late[order[-1]][::4])[0])
            erase(http)
        frames_each = {10_000: "one", 10: "every tenth", 1: "all"}[step]
        found = np.concatenate(present)
        print(f"  {people}, {frames_each:17}", percent(np.concatenate(absent)), percent(found), f"{found.mean():8.2f}")

    floor = [Seen(patch, "video", None) for patch in patches]
    copies = [post(http, "/compare", *[saved(patch)] * 2).json()["match_probability"] for patch in patches]
    store(http, stored[max(SPOILT) :] + floor[: max(SPOILT)])
    print(f"{len(floor)} empty patches: against a copy", percent(np.array(copies)), end="")
    print(", and against other patches", percent(ask(http, floor[max(SPOILT) :])[0]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--truth", type=Path)
    parser.add_argument("--ordinary", type=int, default=450)
    parser.add_argument("--model", type=Path)
    options = parser.parse_args()
    model = {"model": options.model} if options.model else {}
    with tempfile.TemporaryDirectory() as gallery, Server(gallery, **model) as server:
        if options.truth:
            video(server.http, options.folder, options.truth)
        else:
            data_set(server.http, options.folder, options.ordinary)
