"""Putting load on a server, from a client light enough to share its cores: requests are encoded beforehand."""

import asyncio
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass

import httpx
import numpy as np
import uvloop


@dataclass(frozen=True)
class Load:
    requests: Sequence[bytes]
    clients: int
    crops_each: int

    @classmethod
    def of(cls, path: str, crops: Sequence[bytes], clients: int = 1, batch: int = 1, **fields: object) -> Load:
        requests = []
        for start in range(0, min(len(crops), 300 * batch) - batch + 1, batch):
            files = [("image", ("crop.jpg", crop)) for crop in crops[start : start + batch]]
            request = httpx.Request("POST", f"http://127.0.0.1{path}", files=files, data=fields)
            head = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in request.headers.items()), "", ""]
            requests.append("\r\n".join(head).encode() + request.read())
        return cls(requests, clients, batch)


@dataclass(frozen=True)
class Timing:
    rate: float
    """Crops a second."""
    p50: float
    p99: float
    """Milliseconds."""


def apply(url: str, seconds: float, *loads: Load) -> list[Timing]:
    """Run the loads together. Each client sends its next request when the last is answered."""

    async def client(load: Load, turns: itertools.cycle, times: list[float]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(url).port)
        while (sent := time.perf_counter()) < started + seconds:
            writer.write(next(turns))
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
            assert head.startswith(b"HTTP/1.1 20"), body
            times.append(time.perf_counter() - sent)
        writer.close()

    async def run(load: Load) -> Timing:
        turns, times = itertools.cycle(load.requests), []
        await asyncio.gather(*(client(load, turns, times) for _ in range(load.clients)))
        rate = len(times) * load.crops_each / (time.perf_counter() - started)
        return Timing(rate, *(1000 * np.percentile(times, (50, 99))))

    async def together() -> list[Timing]:
        return await asyncio.gather(*map(run, loads))

    started = time.perf_counter()
    return uvloop.run(together())
