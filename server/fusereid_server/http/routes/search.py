"""Asking about crops, which are not stored."""

from typing import Annotated, Any

from fastapi import APIRouter, File

from fusereid.schemas import Comparison, Embedded, Matches, Vectors
from fusereid_server.audit import digest
from fusereid_server.http.routes.forms import Caller, Images, Pair, QueryForm, Served

router = APIRouter(tags=["search"])


@router.post("/query")
def query(form: Annotated[QueryForm, File()], gallery: Served, caller: Caller) -> Matches:
    """Rank the gallery's crops by how much they look like this person, best first."""
    pictures = form.pictures()
    matches = gallery.following(lambda: gallery.searcher().query(pictures, form))
    images = [digest(picture.data) for picture in pictures]
    details: dict[str, Any] = {"images": images, "camera_id": form.camera_id, "results": len(matches.results)}
    details |= {name: value for name, value in (("id", form.crop_id), ("like_identity", form.like_identity)) if value}
    gallery.audit.record("query", caller, **details, **form.conditions())
    return matches


@router.post("/embed")
def embed(form: Annotated[Images, File()], gallery: Served) -> Embedded:
    """Each crop's embedding and parts, as unit vectors."""
    model = gallery.searcher().model
    features = model.embed(form.pictures())
    pairs = zip(features.embeddings.tolist(), features.parts.tolist(), strict=True)
    items = [Vectors(embedding=embedding, parts=parts) for embedding, parts in pairs]
    return Embedded(model=model.manifest.fingerprint, items=items)


@router.post("/compare")
def compare(form: Annotated[Pair, File()], gallery: Served) -> Comparison:
    """What the model says of two crops, and how their parts align."""
    pictures = form.pictures()
    return gallery.following(lambda: gallery.searcher().compare(pictures))
