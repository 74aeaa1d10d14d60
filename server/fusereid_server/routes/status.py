"""How the server is doing."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from fusereid.schemas import Health, Stats
from fusereid_server.routes.forms import Running

router = APIRouter(tags=["status"])


@router.get("/healthz")
def health(request: Request, service: Running) -> Health:
    """What is really in use. It needs no key."""
    embedder, count = service.inference.embedder, len(service.gallery)
    index, index_device = service.gallery.index_in_use()
    return Health(
        ready=True,
        model=service.manifest.fingerprint,
        device=embedder.device,
        precision=embedder.precision,
        index=index,
        index_device=index_device,
        count=None if request.state.caller is None else count,
    )


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: Running) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/stats")
def stats(service: Running) -> Stats:
    """How many crops each camera has, and from when to when."""
    return service.gallery.stats()
