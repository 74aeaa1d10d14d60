"""The two clients. They differ only in how they follow a plan; `calls.py` and `identity_calls.py` have the methods."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, Self

import httpx

from fusereid.errors import FusereidError
from fusereid_client import calls, identity_calls
from fusereid_client.exchange import Exchange, Outcome, Plan, ServerError

__all__ = ["AsyncClient", "Client", "FusereidError", "ServerError"]
DEFAULT_URL = "http://127.0.0.1:8000"


def _blocking[**Arguments, Result](
    call: Callable[Concatenate[Exchange, Arguments], Plan[Result]],
) -> Callable[Concatenate[Client, Arguments], Result]:
    @wraps(call)
    def method(self: Client, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        plan = call(self._exchange, *arguments, **options)
        outcome: Outcome = None
        while True:
            try:
                step = plan.send(outcome)
                if isinstance(step, dict):
                    outcome = self._http.request(**step)
                else:
                    time.sleep(step)
            except httpx.TransportError as error:
                outcome = error
            except StopIteration as end:
                result: Result = end.value
                return result

    return method


def _awaitable[**Arguments, Result](
    call: Callable[Concatenate[Exchange, Arguments], Plan[Result]],
) -> Callable[Concatenate[AsyncClient, Arguments], Coroutine[Any, Any, Result]]:
    @wraps(call)
    async def method(self: AsyncClient, /, *arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        plan = call(self._exchange, *arguments, **options)
        outcome: Outcome = None
        while True:
            try:
                step = plan.send(outcome)
                outcome = await (self._http.request(**step) if isinstance(step, dict) else asyncio.sleep(step))
            except httpx.TransportError as error:
                outcome = error
            except StopIteration as end:
                result: Result = end.value
                return result

    return method


def _settings(url: str, key: str | None, timeout: float) -> dict[str, Any]:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or address.userinfo:
        raise FusereidError(f"give the server's address like {DEFAULT_URL}, and the key apart")
    # httpx would quote a header that it cannot send, and so the key.
    key = (key or "").strip()
    if not all("!" <= letter <= "~" for letter in key):
        raise FusereidError("the key holds a space or a character that no key has")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    # Crops go to the server named, and not through a proxy that the environment happens to set.
    # Loading certificates takes longer than a query, so plain HTTP goes without.
    verify = address.scheme == "https" and httpx.create_ssl_context()
    return {"base_url": address, "headers": headers, "timeout": timeout, "trust_env": False, "verify": verify}


class Client:
    """Safe to share between threads. A busy or lost server is tried again for `retry_seconds`."""

    def __init__(
        self, url: str = DEFAULT_URL, key: str | None = None, *, timeout: float = 120, retry_seconds: float = 30
    ) -> None:
        self._http, self._exchange = httpx.Client(**_settings(url, key, timeout)), Exchange(url, retry_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    add = _blocking(calls.add)
    add_once = _blocking(calls.add_once)
    query = _blocking(calls.query)
    embed = _blocking(calls.embed)
    compare = _blocking(calls.compare)
    get = _blocking(calls.get)
    image = _blocking(calls.image)
    page = _blocking(calls.page)
    label = _blocking(calls.label)
    erase = _blocking(calls.erase)
    stats = _blocking(calls.stats)
    health = _blocking(calls.health)
    identities = _blocking(identity_calls.identities)
    identities_csv = _blocking(identity_calls.identities_csv)
    journey = _blocking(identity_calls.journey)
    journey_csv = _blocking(identity_calls.journey_csv)
    merge = _blocking(identity_calls.merge)
    split = _blocking(identity_calls.split)
    reject = _blocking(identity_calls.reject)
    label_identity = _blocking(identity_calls.label_identity)
    erase_sightings = _blocking(identity_calls.erase_sightings)


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self, url: str = DEFAULT_URL, key: str | None = None, *, timeout: float = 120, retry_seconds: float = 30
    ) -> None:
        self._http, self._exchange = httpx.AsyncClient(**_settings(url, key, timeout)), Exchange(url, retry_seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    add = _awaitable(calls.add)
    add_once = _awaitable(calls.add_once)
    query = _awaitable(calls.query)
    embed = _awaitable(calls.embed)
    compare = _awaitable(calls.compare)
    get = _awaitable(calls.get)
    image = _awaitable(calls.image)
    page = _awaitable(calls.page)
    label = _awaitable(calls.label)
    erase = _awaitable(calls.erase)
    stats = _awaitable(calls.stats)
    health = _awaitable(calls.health)
    identities = _awaitable(identity_calls.identities)
    identities_csv = _awaitable(identity_calls.identities_csv)
    journey = _awaitable(identity_calls.journey)
    journey_csv = _awaitable(identity_calls.journey_csv)
    merge = _awaitable(identity_calls.merge)
    split = _awaitable(identity_calls.split)
    reject = _awaitable(identity_calls.reject)
    label_identity = _awaitable(identity_calls.label_identity)
    erase_sightings = _awaitable(identity_calls.erase_sightings)
