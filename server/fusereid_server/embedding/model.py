"""A model in use: uploaded bytes to features."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from PIL.Image import Image
from prometheus_client import Counter

from fusereid.errors import ImageError, ImageTooLargeError
from fusereid.machine.cores import usable_cores
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Device, Embedder
from fusereid.model.features import Features
from fusereid.model.imaging import Pixels, open_image, pixels_of
from fusereid.schemas import MAX_REQUEST_PIXELS, Culprit
from fusereid.search.legibility import Legibility, legibility
from fusereid.search.stand_ins import stand_ins
from fusereid_server.embedding.batching import Batcher
from fusereid_server.faults import BadImage, TooLarge

LARGE_PIXELS = 500_000
EMBEDDED = Counter("fusereid_embedded_crops", "Crops run through a model", registry=None)
_large_decoders = threading.Semaphore(min(4, usable_cores()))
"""A large picture takes up to 200 MB while it is decoded, so only a few are at once."""


class Picture(NamedTuple):
    data: bytes
    place: int = 0
    """In its request."""
    filename: str | None = None

    def culprit(self) -> Culprit:
        return Culprit(index=self.place, filename=self.filename)


class Model:
    def __init__(self, bundle: Bundle, device: Device = "auto") -> None:
        self.manifest, self.embedder = bundle.manifest, Embedder.open(bundle, device)
        self.stand_ins = stand_ins(self.embedder, self.manifest.size)
        self._batcher = Batcher(self.embedder)

    def close(self) -> None:
        """Requests that are still using it can finish."""
        self._batcher.close()

    def embed(self, pictures: Sequence[Picture]) -> Features:
        return self._run(pictures, urgent=False)[0]

    def study(self, pictures: Sequence[Picture]) -> tuple[Features, list[Legibility]]:
        """For a query, which goes ahead of uploads: the features, and how legible each picture is."""
        features, crops = self._run(pictures, urgent=True)
        return features, list(map(legibility, crops))

    def _run(self, pictures: Sequence[Picture], urgent: bool) -> tuple[Features, list[Pixels]]:
        """Every header is checked before anything is decoded. The model starts on a batch while the next is decoded."""
        images, area = [], 0
        for picture in pictures:
            with _blaming(picture):
                images.append(image := open_image(picture.data))
                if (area := area + image.width * image.height) > MAX_REQUEST_PIXELS:
                    raise ImageTooLargeError(f"it takes the request past the limit of {MAX_REQUEST_PIXELS:,} pixels")
        jobs, crops, sent = [], [], 0
        try:
            for picture, image in zip(pictures, images, strict=True):
                with _blaming(picture):
                    crops.append(self._decode(image))
                if len(crops) - sent == self.embedder.batch_size or image is images[-1]:
                    jobs.append(self._batcher.submit(crops[sent:], urgent, whole=len(crops) - sent == len(pictures)))
                    sent = len(crops)
        except BaseException:
            for job in jobs:
                job.cancel()
            raise
        EMBEDDED.inc(len(pictures))
        return Features.join([job.result() for job in jobs]), crops

    def _decode(self, image: Image) -> Pixels:
        if image.width * image.height < LARGE_PIXELS:
            return pixels_of(image, self.manifest.size)
        with _large_decoders:
            return pixels_of(image, self.manifest.size)


@contextmanager
def _blaming(picture: Picture) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise (TooLarge if isinstance(error, ImageTooLargeError) else BadImage).about(
            picture.culprit(), error
        ) from None
