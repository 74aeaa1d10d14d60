"""Every error as a `Problem`, with its status."""

import json
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from fusereid.errors import explain
from fusereid.schemas import Culprit, Problem
from fusereid_server import faults

_FAULTS: dict[type[faults.Fault], tuple[int, str]] = {
    faults.NotFound: (404, "not_found"),
    faults.IdTaken: (409, "id_taken"),
    faults.Contradiction: (409, "contradiction"),
    faults.TooLarge: (413, "too_large"),
    faults.Invalid: (422, "invalid_request"),
    faults.BadImage: (422, "bad_image"),
    faults.TooOld: (422, "too_old"),
    faults.ErasurePending: (503, "erasure_pending"),
    faults.Unavailable: (503, "unavailable"),
    faults.Changed: (503, "unavailable"),
    faults.Unusable: (503, "storage"),
    faults.Full: (507, "storage"),
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


class Refusal(Exception):
    """What a guard says of a request that it does not let through."""

    def __init__(self, status: int, code: str, message: str) -> None:
        self.reply = problem(status, code, message)


def problem(status: int, code: str, message: str, image: Culprit | None = None) -> Response:
    # ASCII escapes carry any file name, even one with a lone surrogate.
    body = json.dumps(Problem(error=code, message=message, image=image).model_dump())
    return Response(body, status, _HEADERS.get(status), "application/json")


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(faults.Fault)
    async def failed(_: Request, fault: faults.Fault) -> Response:
        return problem(*_FAULTS[type(fault)], str(fault), fault.image)

    @app.exception_handler(RequestValidationError)
    async def not_valid(_: Request, error: RequestValidationError) -> Response:
        return problem(*_FAULTS[faults.Invalid], explain(error.errors()))

    @app.exception_handler(HTTPException)
    async def from_framework(_: Request, error: HTTPException) -> Response:
        response = problem(error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def unexpected(_: Request, __: Exception) -> Response:
        return problem(500, "internal", "an unexpected error; the server's log has the details")
