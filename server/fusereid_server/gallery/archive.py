"""A gallery's stored crops, reached without a model or an index: for moving and exporting them."""

from collections.abc import Iterator
from typing import Protocol

from fusereid_server.gallery.crops import Packed
from fusereid_server.gallery.entries import Headers, Space

BATCH = 64


class Archive(Protocol):
    @property
    def space(self) -> Space: ...

    def headers(self) -> Headers:
        """Of every crop, in order of arrival. They may have further fields, for this archive's own use."""

    def read(self, headers: Headers) -> Packed:
        """A crop that has been erased since is left out."""

    def write(self, packed: Packed) -> None: ...

    def remove(self, headers: Headers) -> object: ...


def in_batches(headers: Headers) -> Iterator[Headers]:
    return (headers[start : start + BATCH] for start in range(0, len(headers), BATCH))
