"""Uploaded bytes to features."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from PIL.Image import Image

from fusereid.errors import ImageError, ImageTooLargeError
from fusereid.machine.cores import usable_cores
from fusereid.model.embedder import Embedder
from fusereid.model.features import Features
from fusereid.model.imaging import Pixels, Size, open_image, pixels_of
from fusereid.schemas import MAX_REQUEST_PIXELS
from fusereid_server.batching import Batcher
from fusereid_server.refusals import about_image

LARGE_PIXELS = 500_000


class Picture(NamedTuple):
    data: bytes
    filename: str | None = None


class Inference:
    def __init__(self, embedder: Embedder, size: Size) -> None:
        self.embedder, self._size = embedder, size
        self._batcher = Batcher(embedder)
        # A large picture takes up to 200 MB while it is decoded, so only a few are at once.
        self._large_decoders = ThreadPoolExecutor(min(4, usable_cores()), "decoder")

    def close(self) -> None:
        self._batcher.close()
        self._large_decoders.shutdown()

    def embed(self, pictures: Sequence[Picture], urgent: bool = False) -> tuple[Features, list[Pixels]]:
        """Every header is checked before anything is decoded. The model starts on a batch while the next is decoded."""
        images, area = [], 0
        for position, picture in enumerate(pictures):
            with _blaming(position, picture):
                images.append(image := open_image(picture.data))
                if (area := area + image.width * image.height) > MAX_REQUEST_PIXELS:
                    raise ImageTooLargeError(f"it takes the request past the limit of {MAX_REQUEST_PIXELS:,} pixels")
        jobs, crops, decoded = [], [], []
        try:
            for position, picture in enumerate(pictures):
                with _blaming(position, picture):
                    crops.append(self._decode(images[position]))
                if len(crops) == self.embedder.batch_size or position == len(pictures) - 1:
                    jobs.append(self._batcher.submit(crops, urgent, whole=len(crops) == len(pictures)))
                    decoded += crops
                    crops = []
        except BaseException:
            for job in jobs:
                job.cancel()
            raise
        return Features.join([job.result() for job in jobs]), decoded

    def _decode(self, image: Image) -> Pixels:
        if image.width * image.height < LARGE_PIXELS:
            return pixels_of(image, self._size)
        return self._large_decoders.submit(pixels_of, image, self._size).result()


@contextmanager
def _blaming(position: int, picture: Picture) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        status, code = (413, "too_large") if isinstance(error, ImageTooLargeError) else (422, "bad_image")
        raise about_image(status, code, error, position, picture.filename) from None
