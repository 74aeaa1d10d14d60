"""Sending a whole folder of crops."""

import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from fusereid.datasets.crop import Crop
from fusereid.errors import ImageError
from fusereid.schemas import MAX_REQUEST_BYTES
from fusereid.terminal.console import console, progress_bar
from fusereid_client.calls import BATCH
from fusereid_client.client import Client, ServerError

IN_FLIGHT = 3
"""The server reads and commits some requests while its model runs another."""


class Read(NamedTuple):
    crop: Crop
    data: bytes

    @property
    def id(self) -> str:
        """From the content, so that a crop which is sent again is stored once. Changing this would make duplicates."""
        crop = self.crop
        fields = [crop.camera, crop.person or "", crop.track or "", crop.time.isoformat() if crop.time else ""]
        return hashlib.sha256(ascii(fields).encode() + self.data).hexdigest()[:20]


def index_crops(client: Client, crops: Sequence[Crop]) -> int:
    """Return how many were stored. An image that cannot be read is named and passed over."""
    stored = 0
    with progress_bar() as bar, ThreadPoolExecutor(IN_FLIGHT) as pool:
        line = bar.add_task("Indexing", total=len(crops))
        batches = [crops[start : start + BATCH] for start in range(0, len(crops), BATCH)]
        for batch, count in zip(batches, pool.map(partial(_index, client), batches), strict=True):
            stored += count
            bar.advance(line, len(batch))
    return stored


def _index(client: Client, crops: Sequence[Crop]) -> int:
    return sum(_send(client, batch) for batch in _read(crops))


def _read(crops: Sequence[Crop]) -> Iterator[list[Read]]:
    batch, size = list[Read](), 0
    for crop in crops:
        try:
            batch.append(Read(crop, crop.read()))
        except ImageError as error:
            console.print(f"Passing over {error}")
            continue
        if (size := size + len(batch[-1].data)) > MAX_REQUEST_BYTES // 8:
            yield batch
            batch, size = [], 0
    yield batch


def _send(client: Client, batch: list[Read]) -> int:
    crops = [each.crop for each in batch]
    try:
        records = client.add(
            [each.data for each in batch],
            [crop.camera for crop in crops],
            captured_at=[crop.time for crop in crops],
            track_id=[crop.track for crop in crops],
            person_id=[crop.person for crop in crops],
            id=[each.id for each in batch],
        )
    except ServerError as error:
        if error.problem.image is None:
            if error.status in (422, 500):
                error.args = (f"{error} (among the crops from {crops[0].path} on)",)
            raise
        if len(batch) == 1:
            console.print(f"Passing over {crops[0].path}: {str(error).partition(': ')[2]}")
            return 0
        at = error.problem.image.index
        # Alone, the image shows whether it is at fault or only took the batch past a limit.
        return sum(_send(client, part) for part in (batch[:at], batch[at : at + 1], batch[at + 1 :]))
    return len(records)
