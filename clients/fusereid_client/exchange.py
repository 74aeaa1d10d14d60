"""One request and its retries, as a plan: a generator that does no I/O, so that both clients can follow it."""

import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import httpx
from pydantic import ValidationError

from fusereid.errors import FusereidError
from fusereid.schemas import Problem

Outcome = httpx.Response | httpx.TransportError | None
type Plan[Result] = Generator[dict[str, Any] | float, Outcome, Result]
"""Yields a request's arguments and is sent what came of it, or yields seconds to sleep."""
_TRY_AGAIN = (429, 502, 503, 504)


class ServerError(FusereidError):
    """The server refused a request. `problem` is its answer."""

    def __init__(self, status: int, problem: Problem) -> None:
        super().__init__(problem.message)
        self.status, self.problem = status, problem


@dataclass
class Exchange:
    url: str
    retry_seconds: float
    has_answered: bool = False

    def send(self, method: str, path: str, **content: Any) -> Plan[bytes]:
        """Every request of this client can be repeated, since each upload carries ids."""
        deadline, pause = None, 0.05
        while True:
            outcome = yield {"method": method, "url": path, **content}
            assert outcome is not None
            if isinstance(outcome, httpx.Response):
                self.has_answered = True
                if outcome.is_success:
                    return outcome.content
                error, passing = self._refusal(outcome), outcome.status_code in _TRY_AGAIN
            else:
                error = FusereidError(f"no answer from a server at {self.url}: {outcome or type(outcome).__name__}")
                # A server that has never been there is more likely a wrong address than a restart.
                passing = self.has_answered or not isinstance(outcome, httpx.ConnectError)
            deadline = deadline or time.monotonic() + self.retry_seconds
            if not passing or time.monotonic() + pause > deadline:
                raise error
            yield pause
            pause = min(2 * pause, 2.0)

    def _refusal(self, reply: httpx.Response) -> FusereidError:
        try:
            return ServerError(reply.status_code, Problem.model_validate_json(reply.content))
        except ValidationError:
            return FusereidError(f"{self.url} answered {reply.status_code}, and not as a fusereid server does")
