"""Dropping connections that never finish a request's head, or never read its reply. Uvicorn would keep both."""

import asyncio
from typing import Any, cast

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn import Config
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from fusereid_server.http.admission import LANE_BYTES, STALLS_PER_UPLOAD
from fusereid_server.http.problems import problem

PIECE_BYTES = 2**18
LARGE_BYTES = 2**20
"""No reply to a request that changes anything is larger."""


class Connection(asyncio.Protocol):
    """Stands before uvicorn's own protocol, and is in `request.state`. It is dropped when its timer runs out."""

    def __init__(self, config: Config, app_state: dict[str, Any], **others: Any) -> None:
        options = {"config": config, "app_state": app_state | {"connection": self}, **others}
        self._http, self._idle_seconds = cast(Any, AutoHTTPProtocol)(**options), config.timeout_keep_alive
        self._timer: asyncio.TimerHandle | None = None
        self.requests = 0

    def allow(self, seconds: float | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self._transport.abort)

    def count(self, change: int) -> None:
        self.requests += change
        self.allow(None if self.requests else self._idle_seconds)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._http.connection_made(transport)
        self.count(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self.allow(None)
        self._http.connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._http.data_received(data)

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


class Delivery:
    """Sends each reply at its reader's pace, within the limits of an upload, and bounds the memory of large ones."""

    def __init__(self, app: ASGIApp, stall_seconds: float) -> None:
        self.app, self.stall_seconds, self.held_bytes = app, stall_seconds, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        connection: Connection = scope["state"]["connection"]
        clock, head, deadline = asyncio.get_running_loop().time, list[Message](), 0.0

        async def deliver(message: Message) -> None:
            nonlocal deadline
            if message["type"] == "http.response.start":
                deadline = clock() + STALLS_PER_UPLOAD * self.stall_seconds
                return head.append(message)
            body = message.get("body", b"")
            held = len(body) if len(body) > LARGE_BYTES else 0
            if held and head and self.held_bytes + held > LANE_BYTES:
                busy = problem(429, "overloaded", "the server is busy with other large replies; try again")
                return await busy(scope, receive, send)
            self.held_bytes += held
            try:
                connection.allow(min(self.stall_seconds, deadline - clock()))
                if head:
                    await send(head.pop())
                for start in range(0, len(body) or 1, PIECE_BYTES):
                    if start:
                        connection.allow(min(self.stall_seconds, deadline - clock()))
                    more = message.get("more_body", False) or start + PIECE_BYTES < len(body)
                    await send({**message, "body": body[start : start + PIECE_BYTES], "more_body": more})
            finally:
                self.held_bytes -= held
            return None

        connection.count(1)
        try:
            return await self.app(scope, receive, deliver)
        finally:
            connection.count(-1)
