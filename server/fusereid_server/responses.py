"""Every error as a `Problem`."""

import json
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from fusereid.errors import explain
from fusereid_server.refusals import Refusal, invalid

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


def respond(refusal: Refusal) -> Response:
    # ASCII escapes carry any file name, even one with a lone surrogate.
    body = json.dumps(refusal.problem.model_dump())
    return Response(body, refusal.status, _HEADERS.get(refusal.status), "application/json")


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(_: Request, refusal: Refusal) -> Response:
        return respond(refusal)

    @app.exception_handler(RequestValidationError)
    async def not_valid(_: Request, error: RequestValidationError) -> Response:
        return respond(invalid(explain(error.errors())))

    @app.exception_handler(HTTPException)
    async def from_framework(_: Request, error: HTTPException) -> Response:
        response = respond(Refusal(error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail))
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(Exception)
    async def unexpected(_: Request, __: Exception) -> Response:
        return respond(Refusal(500, "internal", "an unexpected error; the server's log has the details"))
