"""Sightings and identities on one camera's footage whose tracks swap people, over HTTP.

usage: python benchmarks/linking_video.py FRAMES gt.txt [--swaps N] [--no-tracks] [--same 1,19 ...]

gt.txt is ground truth in MOT's format. Each swap exchanges two tracks from the middle of the time that they share.
`--same` lists true tracks that are one person, who left and came back. The crops arrive shuffled.
"""

import argparse
import io
import itertools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from fusereid_client import Client
from fusereid_training.evaluation.metrics import Labels
from fusereid_training.evaluation.serving import linking_figures
from harness import Server, all_records, wait_for_links

START, RATE = 1_772_366_400, 7


def swapped(frames: np.ndarray, true: np.ndarray, count: int, source: np.random.Generator) -> np.ndarray:
    tracks, used = true.copy(), set()
    for pair in source.permutation(list(itertools.combinations(np.unique(true), 2))):
        shared = np.intersect1d(*(frames[true == each] for each in pair))
        if len(shared) > 8 * RATE and len(used) < 2 * count and used.isdisjoint(pair):
            used.update(pair)
            for own, other in (pair, pair[::-1]):
                tracks[(true == own) & (frames > np.median(shared))] = other
    return tracks


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("frames", type=Path)
    parser.add_argument("truth", type=Path)
    parser.add_argument("--swaps", type=int, default=1)
    parser.add_argument("--no-tracks", action="store_true")
    parser.add_argument("--same", nargs="*", default=[])
    given, source = parser.parse_args(), np.random.default_rng(0)
    rows, crops = source.permutation(np.loadtxt(given.truth, delimiter=",")), {}
    frames, true = rows[:, :2].T.astype(int)
    for number, path in enumerate(sorted(given.frames.glob("*.jpg")), 1):
        frame = Image.open(path)
        for place in np.flatnonzero(frames == number):
            left, top, width, height = rows[place, 2:6]
            frame.crop((left, top, left + width, top + height)).save(file := io.BytesIO(), "JPEG", quality=95)
            crops[place] = file.getvalue()
    people = true.copy()
    for tracks in ([int(each) for each in group.split(",")] for group in given.same):
        people[np.isin(true, tracks)] = tracks[0]
    with tempfile.TemporaryDirectory() as gallery, Server(gallery) as server, Client(server.url) as client:
        tracks = None if given.no_tracks else swapped(frames, true, given.swaps, source)
        client.add(
            [crops[place] for place in sorted(crops)], "video", captured_at=START + frames / RATE, track_id=tracks
        )
        wait_for_links(server.http)
        records = all_records(server.http, links=True)
        links = [np.array([int(record[name]) for record in records]) for name in ("sighting_id", "identity_id")]
        print(linking_figures(Labels(people, 0 * people), *links, client.identities().total))
    seen = np.unique(np.stack([links[1], frames, links[0]]), axis=1)
    print("Moments at which an identity has two sightings:", seen.shape[1] - np.unique(seen[:2], axis=1).shape[1])


if __name__ == "__main__":
    main()
