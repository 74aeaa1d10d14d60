"""Bounds on the size, the pace and the number of requests, and so on memory."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fusereid.schemas import MAX_REQUEST_BYTES
from fusereid_server.http.access import role_needed
from fusereid_server.http.problems import Refusal

LANE_BYTES = 2 * MAX_REQUEST_BYTES
STALLS_PER_UPLOAD = 6


@dataclass
class Lane:
    requests: set[object] = field(default_factory=set)
    """Those that have arrived whole and await their reply. One that is still arriving holds only its bytes."""
    held_bytes: int = 0


class Admission:
    """Reads each body whole before its route runs. Each role has a lane, so uploads cannot crowd out queries."""

    def __init__(self, app: ASGIApp, max_requests: int, stall_seconds: float) -> None:
        self.app, self.max_requests, self.stall_seconds = app, max_requests, stall_seconds
        self.lanes = {"read": Lane(), "write": Lane(), "admin": Lane()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # What a caller without a key may reach takes no body, and must not use up a lane.
        if scope["type"] != "http" or scope["state"]["caller"] is None or scope["path"] in ("/healthz", "/metrics"):
            return await self.app(scope, receive, send)
        lane = self.lanes[role_needed(scope)]
        messages: deque[Message] = deque()
        size = 0

        async def replay() -> Message:
            return messages.popleft() if messages else await receive()

        try:
            self._admit(lane, int(Headers(scope=scope).get("content-length", 0)))
            deadline = asyncio.get_running_loop().time() + STALLS_PER_UPLOAD * self.stall_seconds
            while not messages or messages[-1].get("more_body"):
                messages.append(await self._next(receive, deadline))
                arrived = len(messages[-1].get("body", b""))
                size += arrived
                lane.held_bytes += arrived
                self._admit(lane, size)
        except Refusal as refusal:
            await refusal.reply(scope, receive, send)
        else:
            lane.requests.add(working := object())

            async def answer(message: Message) -> None:
                lane.requests.discard(working)  # A slow reader must not hold a place.
                await send(message)

            try:
                await self.app(scope, replay, answer)
            finally:
                lane.requests.discard(working)
        finally:
            lane.held_bytes -= size
        return None

    def _admit(self, lane: Lane, size: int) -> None:
        if size > MAX_REQUEST_BYTES:
            raise Refusal(413, "too_large", f"the request is larger than the limit of {MAX_REQUEST_BYTES // 2**20} MiB")
        if len(lane.requests) >= self.max_requests or lane.held_bytes > LANE_BYTES:
            raise Refusal(429, "overloaded", "the server is busy and did nothing with this request; try again")

    async def _next(self, receive: Receive, deadline: float) -> Message:
        try:
            async with asyncio.timeout_at(min(deadline, asyncio.get_running_loop().time() + self.stall_seconds)):
                message = await receive()
        except TimeoutError:
            raise Refusal(
                408,
                "stalled",
                f"the upload paused for {self.stall_seconds:g} s, "
                f"or took more than {STALLS_PER_UPLOAD * self.stall_seconds:g} s in all",
            ) from None
        if message["type"] == "http.disconnect":
            raise Refusal(400, "disconnected", "the connection closed during the upload")
        return message
