"""Sending a whole folder of crops."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fusereid.console import console, progress_bar
from fusereid.crop import Crop
from fusereid.schemas import MAX_REQUEST_BYTES
from fusereid_client.client import Client, ServerError

BATCH = 64
IN_FLIGHT = 2
"""The server decodes one request while its model runs another."""


def index_crops(client: Client, crops: Sequence[Crop]) -> int:
    """Return how many were stored. An image that the server cannot read is named and passed over."""
    stored = 0
    with progress_bar() as bar, ThreadPoolExecutor(IN_FLIGHT) as pool:
        line = bar.add_task("Indexing", total=len(crops))
        for count in pool.map(partial(_send, client), _batches(crops)):
            stored += count
            bar.advance(line, count)
    return stored


def _batches(crops: Sequence[Crop]) -> Iterator[list[Crop]]:
    batch: list[Crop] = []
    size = 0
    for crop in crops:
        batch.append(crop)
        size += crop.path.stat().st_size
        if len(batch) == BATCH or size > MAX_REQUEST_BYTES // 8:
            yield batch
            batch, size = [], 0
    yield batch


def _send(client: Client, batch: list[Crop]) -> int:
    if not batch:
        return 0
    try:
        return len(client.add(batch))
    except ServerError as error:
        if error.problem.image is None:
            raise
        if len(batch) == 1:
            console.print(f"Passing over {batch[0].path}: {error}")
            return 0
        at = error.problem.image.index
    # Alone, the image shows whether it is at fault or only took the batch past a limit.
    return sum(_send(client, part) for part in (batch[:at], batch[at : at + 1], batch[at + 1 :]))
