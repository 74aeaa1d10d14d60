"""The application: observation → delivery → access → admission → routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version

import anyio.to_thread
from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.middleware import Middleware

from fusereid.schemas import MAX_IMAGES, Problem
from fusereid_server.http.access import ASSETS, Access
from fusereid_server.http.admission import Admission
from fusereid_server.http.connections import Delivery
from fusereid_server.http.observation import Metrics, Observation
from fusereid_server.http.problems import handle_errors
from fusereid_server.http.routes import crops, identities, page, search, status
from fusereid_server.http.routes.forms import refuse_ignored_input
from fusereid_server.service import Service


def create_app(service: Service) -> FastAPI:
    """The application closes `service` when it stops."""
    settings, metrics = service.settings, Metrics(service.gallery)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # A thread for every admitted request, or waiting uploads would hold up queries.
        anyio.to_thread.current_default_thread_limiter().total_tokens = 3 * settings.max_requests + 8
        with closing(service):
            yield

    app = FastAPIOffline(
        title="fusereid",
        version=version("fusereid"),
        summary="Find the same person across cameras.",
        redoc_url=None,
        static_url=ASSETS,
        swagger_ui_parameters={"validatorUrl": None},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,
        form_limits={"max_files": MAX_IMAGES, "max_fields": 8 * MAX_IMAGES, "max_part_size": 2**16},
        lifespan=lifespan,
        responses={code: {"model": Problem, "description": "An error"} for code in ("4XX", "5XX")},
        middleware=[
            Middleware(Observation, metrics),
            Middleware(Delivery, settings.stall_seconds),
            Middleware(Access, settings.keys),
            Middleware(Admission, settings.max_requests, settings.stall_seconds),
        ],
    )
    app.state.gallery, app.state.metrics = service.gallery, metrics
    handle_errors(app)
    # `Access` checks the key. This only gives the API docs their place to enter one.
    documented = [Depends(HTTPBearer(auto_error=False))] if settings.keys else []
    for router in (crops.router, search.router, identities.router):
        app.include_router(router, dependencies=[Depends(refuse_ignored_input), *documented])
    app.include_router(status.router, dependencies=documented)
    page.add_to(app)
    return app
