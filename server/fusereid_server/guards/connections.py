"""Closing connections that fall silent outside a request."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class ClosesWhenSilent(HttpToolsProtocol):
    """Uvicorn starts its idle timer only after a reply, so half a header would hold a connection for ever."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        self._start_timer()

    def _start_timer(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
