"""How the server is doing."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from fusereid.schemas import Health, Stats
from fusereid_server.gallery import records
from fusereid_server.http.routes.forms import Served

router = APIRouter(tags=["status"])


@router.get("/healthz")
def health(request: Request, gallery: Served) -> Health:
    """What is really in use. It needs no key."""

    def look() -> Health:
        searcher, count, state = gallery.searcher(), len(gallery), gallery.writing()[0]
        index, index_device = gallery.store.index_in_use(searcher.space)
        return Health(
            ready=True,
            model=searcher.space.fingerprint,
            next_model=state.target.fingerprint if state.other else None,
            device=searcher.model.embedder.device,
            precision=searcher.model.embedder.precision,
            index=index,
            index_device=index_device,
            count=None if request.state.caller is None else count,
            pending=None if request.state.caller is None else gallery.linking.pending(),
        )

    return gallery.following(look)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(request: Request) -> Response:
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/stats")
def stats(gallery: Served) -> Stats:
    """How many crops each camera has, from when to when, and what the site has learnt."""
    return records.stats(gallery)
