"""What a model makes of crops, in the compact form in which it is stored and ranked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Codes = NDArray[np.int8]
Integers = NDArray[np.int64]


def unit(vectors: NDArray[Any]) -> Floats:
    """Scale the last axis to length one."""
    values = vectors.astype(np.float32, copy=False)
    lengths = np.sqrt(np.einsum("...d,...d->...", values, values))
    scaled: Floats = values / np.maximum(lengths, 1e-12)[..., None]
    return scaled


def pack(vectors: Floats) -> Codes:
    """One byte per value. Only the direction is kept, so `unit` is the way back."""
    peaks = np.maximum(np.abs(vectors).max(-1, keepdims=True), 1e-12)
    codes: Codes = np.rint(vectors * (127 / peaks)).astype(np.int8)
    return codes


@dataclass(frozen=True)
class Features:
    embeddings: Floats
    """[crops, dimensions], unit length."""
    parts: Floats
    """[crops, parts, part dimensions], unit length, from the head down. A model without parts gives the number 1."""

    def __len__(self) -> int:
        return len(self.embeddings)

    def __getitem__(self, rows: slice | Sequence[int] | NDArray[Any]) -> Self:
        return type(self)(self.embeddings[rows], self.parts[rows])

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(np.concatenate([b.embeddings for b in batches]), np.concatenate([b.parts for b in batches]))

    def pooled(self) -> Self:
        """Several crops of one person, as a single query."""
        return type(self)(unit(self.embeddings.sum(0, keepdims=True)), unit(self.parts.sum(0, keepdims=True)))

    def as_stored(self) -> Self:
        """Rounded as the gallery rounds them, so that a crop is at distance zero from its stored self."""
        return type(self)(unit(pack(self.embeddings)), unit(pack(self.parts)))
