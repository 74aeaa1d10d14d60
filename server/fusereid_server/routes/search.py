"""Asking about crops, which are not stored."""

from typing import Annotated

from fastapi import APIRouter, File

from fusereid.schemas import Comparison, Embedded, Matches, Vectors
from fusereid.search.legibility import legibility
from fusereid_server.audit import digest
from fusereid_server.routes.forms import Caller, Images, Pair, QueryForm, Running

router = APIRouter(tags=["search"])


@router.post("/query")
def query(form: Annotated[QueryForm, File()], service: Running, caller: Caller) -> Matches:
    """Rank the gallery's crops by how much they look like this person, best first."""
    pictures = form.pictures()
    features, pixels = service.embed_with_pixels(pictures, urgent=True)
    results = service.gallery.query(features, form, legibility(pixels))
    images = [digest(picture.data) for picture in pictures]
    details = {"images": images, "camera_id": form.camera_id, "results": len(results)}
    service.audit.record("query", caller, **details, **form.conditions())
    return Matches(model=service.manifest.fingerprint, results=results)


@router.post("/embed")
def embed(form: Annotated[Images, File()], service: Running) -> Embedded:
    """Each crop's embedding and parts, as unit vectors."""
    features = service.embed(form.pictures())
    pairs = zip(features.embeddings.tolist(), features.parts.tolist(), strict=True)
    items = [Vectors(embedding=embedding, parts=parts) for embedding, parts in pairs]
    return Embedded(model=service.manifest.fingerprint, items=items)


@router.post("/compare")
def compare(form: Annotated[Pair, File()], service: Running) -> Comparison:
    """What a query with the first crop would say of the second, and how their parts align."""
    features, pixels = service.embed_with_pixels(form.pictures(), urgent=True)
    return service.gallery.compare(features[:1], features[1:], min(legibility([crop]) for crop in pixels))
