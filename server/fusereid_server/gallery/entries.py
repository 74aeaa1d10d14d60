"""The fixed-size entry that holds all that search needs to know of a crop."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fusereid.errors import FusereidError
from fusereid.model.bundle import Manifest
from fusereid.model.features import Features, pack
from fusereid.schemas import Record

Entries = NDArray[np.void]
Headers = NDArray[np.void]
"""Entries without their embeddings."""
UNLABELLED = 0
HEADER = [
    ("row", "<i8"),
    ("added_at", "<f8"),
    ("captured_at", "<f8"),
    ("camera", "<i8"),
    ("track", "<i8"),
    ("person", "<i8"),
]
"""Part of the stored formats. `row` numbers crops in order of arrival; it is zero in a free slot."""


@dataclass(frozen=True)
class Space:
    """The model that a gallery's vectors come from."""

    fingerprint: str
    dimensions: int
    parts: int
    part_dimensions: int

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(manifest.fingerprint, manifest.dimensions, manifest.parts, manifest.part_dimensions)

    @property
    def entry_type(self) -> np.dtype[Any]:
        return np.dtype([*HEADER, ("embedding", "i1", (self.dimensions,))])

    def require_same(self, model: Self, gallery: object) -> None:
        if self != model:
            raise FusereidError(
                f"the gallery {gallery} was embedded by model {self.fingerprint}, and this is model "
                f"{model.fingerprint}. Serve it with its own --model, or convert it with `fusereid reembed`, "
                "as is needed once after an upgrade that changes the shipped model"
            )


def key(label: str | None) -> int:
    """A label as a 64-bit number, so that filters compare integers."""
    if label is None:
        return UNLABELLED
    return int.from_bytes(hashlib.blake2b(label.encode(), digest_size=8).digest(), "little", signed=True)


def label_entries(entries: Entries | Headers, records: list[Record]) -> None:
    entries["captured_at"] = [record.captured_at.timestamp() for record in records]
    entries["camera"] = [key(record.camera_id) for record in records]
    entries["track"] = [key(record.track_id) for record in records]
    entries["person"] = [key(record.person_id) for record in records]


def new_entries(
    space: Space, rows: list[int], added_at: ArrayLike, records: list[Record], features: Features
) -> Entries:
    entries = np.zeros(len(rows), space.entry_type)
    entries["row"], entries["added_at"], entries["embedding"] = rows, added_at, pack(features.embeddings)
    label_entries(entries, records)
    return entries
