"""A made-up site: who walked where and when, with features whose likeness a test can set."""

from typing import NamedTuple

import numpy as np

from fusereid.linking.linker import Linker, Links
from fusereid.linking.roll import HEADER, Roll
from fusereid.model.features import Features, unit
from fusereid.search.candidates import Candidates
from fusereid.search.site import Site
from made_features import MANIFEST

START, WIDTH = 1_700_000_000, 96
SITE_MANIFEST = MANIFEST.model_copy(update={"dimensions": WIDTH, "fingerprint": "wide"})


class Shot(NamedTuple):
    who: int
    camera: int
    time: float | None
    """Seconds from the start."""
    track: int = 0
    person: int = 0
    looks_like: int | None = None


def stay(who, camera, start, count, step=0.5, **fields):
    return [Shot(who, camera, start + step * number, **fields) for number in range(count)]


def walks(people, cameras=3, travel=40, every=20, frames=3, first=0):
    """Each passes the cameras in order, `travel` seconds apart."""
    source = np.random.default_rng(first)
    starts = {who: source.uniform(0, every * people) for who in range(first, first + people)}
    return [
        shot
        for who, start in starts.items()
        for camera in range(1, cameras + 1)
        for shot in stay(who, camera, start + travel * camera + source.normal(0, 2), frames)
    ]


def features_of(shots, noise=0.4, seed=0):
    """Two crops of one person have a cosine of 1 / (1 + noise²), and strangers about 0."""
    looks = [shot.who if shot.looks_like is None else shot.looks_like for shot in shots]
    clean = unit(np.array([np.random.default_rng(look).normal(size=WIDTH) for look in looks]).reshape(-1, WIDTH))
    embeddings = unit(clean + noise * unit(np.random.default_rng([seed, 1]).normal(size=clean.shape)))
    parts = np.zeros((len(shots), 3, 16), np.float32)  # No two parts share an axis, so no crop seems flawed.
    for part in range(3):
        parts[:, part, 5 * part : 5 * part + 5] = embeddings[:, 5 * part : 5 * part + 5]
    return Features(embeddings, unit(parts))


class Scene:
    """A linker over these shots. Their rows are their places, from one."""

    def __init__(self, shots, noise=0.4, at_once=None):
        self.shots, self.features, self.read = shots, features_of(shots, noise), 0
        self.who = np.array([shot.who for shot in shots])
        self.headers = headers = np.zeros(len(shots), HEADER)
        for row, shot in enumerate(shots, 1):
            time = 2 * START + 100 * row if shot.time is None else START + shot.time
            headers[row - 1] = row, 2 * START + 100 * row, time, shot.camera, shot.track, shot.person
        sample = Candidates.bare(self.features, headers["camera"])[:1000]
        self.site = Site.fit(SITE_MANIFEST, len(shots), sample, None, correct=False)
        self.linker = Linker(Links(Roll.of(headers[:0])), self._read, lambda: self.site, None, relink=True)
        for start in range(0, len(shots), at_once or len(shots)):
            self.linker.add(headers[start : start + (at_once or len(shots))])
            self.linker.work()
        self.settle()

    def _read(self, headers):
        self.read += len(headers)
        return headers["row"], self.features[headers["row"] - 1]

    def settle(self):
        while self.linker.work():
            pass

    @property
    def roll(self):
        return self.linker.links.roll


def partition(keys):
    """The places that share each key."""
    return sorted(np.flatnonzero(np.array(keys) == key).tolist() for key in set(np.array(keys).tolist()))


def shuffled(shots, seed=0):
    return [shots[place] for place in np.random.default_rng(seed).permutation(len(shots))]
