"""How the server is doing."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from fusereid.schemas import Health
from fusereid_server.routes.forms import Running

router = APIRouter(tags=["status"])


@router.get("/healthz")
async def health(request: Request, service: Running) -> Health:
    """What is really in use. It needs no key."""
    embedder, index = service.inference.embedder, service.gallery.shortlister.index
    return Health(
        ready=True,
        model=service.manifest.fingerprint,
        device=embedder.device,
        precision=embedder.precision,
        index="exact" if index is None else index.kind,
        index_device="cpu" if index is None else index.device,
        count=None if request.state.caller is None else len(service.gallery),
    )


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: Running) -> Response:
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/", include_in_schema=False)
async def home() -> RedirectResponse:
    return RedirectResponse("docs")
