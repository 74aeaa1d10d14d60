"""Uploaded bytes to features, sharing the model fairly between requests."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from fusereid.embedder import Embedder
from fusereid.errors import ImageError, ImageTooLargeError
from fusereid.features import Features
from fusereid.imaging import Pixels, Size, decode, open_image
from fusereid.processors import usable_cores
from fusereid.schemas import MAX_REQUEST_PIXELS
from fusereid_server.refusals import about_image

LARGE_PIXELS = 500_000


class Picture(NamedTuple):
    data: bytes
    filename: str | None = None


class Inference:
    def __init__(self, embedder: Embedder, size: Size) -> None:
        self.embedder, self._size = embedder, size
        # One thread runs the model, on every core. Each request queues one batch at a time, so a query waits
        # for a batch of each upload ahead of it, not for the whole of them.
        self._model = ThreadPoolExecutor(1, "model")
        # A large picture takes up to 200 MB while it is decoded, so only a few are at once.
        self._large_decoders = ThreadPoolExecutor(min(4, usable_cores()), "decoder")

    def close(self) -> None:
        self._model.shutdown()
        self._large_decoders.shutdown()

    def embed(self, pictures: Sequence[Picture]) -> Features:
        """Every header is checked before anything is decoded, and everything decoded before the model runs."""
        areas, crops = [], []
        for position, picture in enumerate(pictures):
            with _blaming(position, picture):
                image = open_image(picture.data)
                areas.append(image.width * image.height)
                if sum(areas) > MAX_REQUEST_PIXELS:
                    raise ImageTooLargeError(f"it takes the request past the limit of {MAX_REQUEST_PIXELS:,} pixels")
        for position, picture in enumerate(pictures):
            with _blaming(position, picture):
                crops.append(self._decode(picture.data, areas[position]))
        step = self.embedder.batch_size
        batches = (crops[start : start + step] for start in range(0, len(crops), step))
        return Features.join([self._model.submit(self.embedder.embed, batch).result() for batch in batches])

    def _decode(self, data: bytes, area: int) -> Pixels:
        if area < LARGE_PIXELS:
            return decode(data, self._size)
        return self._large_decoders.submit(decode, data, self._size).result()


@contextmanager
def _blaming(position: int, picture: Picture) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        status, code = (413, "too_large") if isinstance(error, ImageTooLargeError) else (422, "bad_image")
        raise about_image(status, code, error, position, picture.filename) from None
