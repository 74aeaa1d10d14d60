"""Sending a whole folder of crops."""

import hashlib
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from fusereid.datasets.crop import Crop
from fusereid.errors import ImageError
from fusereid.schemas import MAX_REQUEST_BYTES
from fusereid.terminal.console import console, progress_bar
from fusereid_client.calls import BATCH
from fusereid_client.client import Client, ServerError

IN_FLIGHT = 3
"""The server reads and commits some requests while its model runs another."""
STORED = {"added": "new", "present": "there already", "updated": "there already, and given new labels"}
LEFT_OUT = {"erased": "that were erased or have expired", "repeated": "that are copies of others"}
REFUSED = {
    "unreadable": "could not be read",
    "too_old": "are older than the server's retention period",
    "conflicting": "are copies of others, under different labels",
}


class Read(NamedTuple):
    crop: Crop
    data: bytes


def index_crops(client: Client, crops: Sequence[Crop]) -> Counter[str]:
    """Count what became of them. An image that cannot be read is named and passed over."""
    outcomes, sent = Counter[str](), deque[Future[list[str]]]()
    with progress_bar() as bar, ThreadPoolExecutor(IN_FLIGHT) as pool:
        for batch in _batches(_read(bar.track(crops, description="Indexing"), outcomes)):
            sent.append(pool.submit(_send, client, batch))
            if len(sent) > 2 * IN_FLIGHT:
                outcomes.update(sent.popleft().result())
        for reply in sent:
            outcomes.update(reply.result())
    return outcomes


def _read(crops: Iterable[Crop], passed_over: Counter[str]) -> Iterator[Read]:
    """A gallery holds a picture once, so of several copies the first counts."""
    seen: dict[bytes, Crop] = {}
    for crop in crops:
        try:
            data = crop.read()
        except ImageError as error:
            console.print(f"Passing over {error}")
            passed_over["unreadable"] += 1
            continue
        first = seen.setdefault(hashlib.sha256(data).digest(), crop)
        if first is crop or not data:
            yield Read(crop, data)
        elif replace(crop, path=first.path, time=first.time, id=first.id) == first:  # As in a still scene.
            passed_over["repeated"] += 1
        else:
            console.print(f"Passing over {crop.path}: it is the same picture as {first.path}")
            passed_over["conflicting"] += 1


def _batches(reads: Iterable[Read]) -> Iterator[list[Read]]:
    batch, size = list[Read](), 0
    for read in reads:
        batch.append(read)
        if (size := size + len(read.data)) > MAX_REQUEST_BYTES // 8 or len(batch) == BATCH:
            yield batch
            batch, size = [], 0
    yield batch


def _send(client: Client, batch: list[Read]) -> list[str]:
    crops = [each.crop for each in batch]
    try:
        return list(
            client.add_once(
                [each.data for each in batch],
                [crop.camera for crop in crops],
                captured_at=[crop.time for crop in crops],
                track_id=[crop.track for crop in crops],
                person_id=[crop.person for crop in crops],
                id=[crop.id for crop in crops],
            )
        )
    except ServerError as error:
        if error.problem.image is None:
            if error.status in (422, 500):
                error.args = (f"{error} (among the crops from {crops[0].path} on)",)
            raise
        if len(batch) == 1:
            console.print(f"Passing over {crops[0].path}: {str(error).partition(': ')[2]}")
            return ["unreadable"]
        at = error.problem.image.index
        # Alone, the image shows whether it is at fault or only took the batch past a limit.
        return [each for part in (batch[:at], batch[at : at + 1], batch[at + 1 :]) for each in _send(client, part)]
