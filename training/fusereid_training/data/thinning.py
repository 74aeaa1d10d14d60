"""Dropping a tracker's near-identical frames, which would fill every list of neighbours."""

from collections.abc import Sequence

import faiss
import numpy as np

from fusereid.datasets.crop import Crop
from fusereid.model.features import Floats, Integers
from fusereid.search.site import spread_over

CROPS_PER_TRACK = 6
ALIKE = 0.95
"""The cosine above which two crops from one camera count as the same frame."""


def thin_tracks(crops: Sequence[Crop]) -> list[Crop]:
    """Keep a few crops of each track, spread evenly along it. Tracks are a camera's own."""
    tracks: dict[object, list[Crop]] = {}
    for row, crop in enumerate(crops):
        tracks.setdefault((crop.camera, crop.track) if crop.track else row, []).append(crop)
    return [track[place] for track in tracks.values() for place in spread_over(len(track), CROPS_PER_TRACK)]


def distinct_rows(vectors: Floats, cameras: Integers) -> Integers:
    """The rows that do not repeat an earlier, kept crop of their camera."""
    kept: list[int] = []
    for camera in np.unique(cameras):
        seen = faiss.IndexFlatIP(vectors.shape[1])
        members = np.flatnonzero(cameras == camera)
        for rows in np.array_split(members, -(-len(members) // 512)):
            fresh = seen.search(vectors[rows], 1)[0][:, 0] < ALIKE
            for place, alike in enumerate(vectors[rows] @ vectors[rows].T >= ALIKE):
                fresh[place] &= not (alike[:place] & fresh[:place]).any()
            seen.add(vectors[rows[fresh]])
            kept += rows[fresh].tolist()
    return np.sort(kept)
