"""Adding, reading, labelling and erasing crops."""

from typing import Annotated

from fastapi import APIRouter, File, Query, Response
from pydantic import Field

from fusereid.model.imaging import media_type
from fusereid.schemas import Added, CropId, Erased, Filter, Labelling, Page, Record
from fusereid_server.inference import Picture
from fusereid_server.refusals import invalid
from fusereid_server.routes.forms import Caller, Running, UploadForm

router = APIRouter(prefix="/gallery", tags=["gallery"])


class Listing(Filter):
    limit: int = Field(100, ge=1, le=1000)
    after: int = Field(0, ge=0, lt=2**63, description="The `next` of the page before.")


class Erasure(Filter):
    everything: bool = Field(False, description="Erase the whole gallery. It takes no filter.")


@router.post("", status_code=201)
def add(form: Annotated[UploadForm, File()], service: Running) -> Added:
    """Store crops, all or none. With ids, the request can be repeated safely."""
    uploads = form.uploads()
    features = service.embed([Picture(upload.image, upload.filename) for upload in uploads])
    return Added(items=service.gallery.add(uploads, features))


@router.get("")
def page(listing: Annotated[Listing, Query()], service: Running, caller: Caller) -> Page:
    """List records in order of arrival."""
    found = service.gallery.page(listing, listing.after, listing.limit)
    service.audit.record("list", caller, results=len(found.items), **listing.conditions())
    return found


@router.delete("")
def erase(erasure: Annotated[Erasure, Query()], service: Running, caller: Caller) -> Erased:
    """Erase the crops that meet every condition, from results and from the files."""
    conditions = erasure.conditions()
    if erasure.everything == bool(conditions):
        raise invalid("give either a filter (person_id, track_id, cameras, since, until) or everything=true")
    if erasure.track_id is not None and not erasure.cameras:
        raise invalid("give cameras with track_id: other cameras may use the same track id for other people")
    return Erased(erased=service.gallery.erase(erasure, service.erasure_by(caller, **conditions)))


@router.get("/{id}")
def record(id: CropId, service: Running, caller: Caller) -> Record:
    crop = service.gallery.get(id)
    service.audit.record("read", caller, id=id)
    return crop.record


@router.get("/{id}/image", response_class=Response, responses={200: {"content": {"image/*": {}}}})
def image(id: CropId, service: Running, caller: Caller) -> Response:
    """The crop, byte for byte as it was uploaded."""
    crop = service.gallery.get(id)
    service.audit.record("view", caller, id=id)
    return Response(crop.image, media_type=media_type(crop.image))


@router.patch("/{id}")
def label(id: CropId, changes: Labelling, service: Running, caller: Caller) -> Record:
    labelled = service.gallery.relabel(id, changes)
    service.audit.record("label", caller, id=id, **changes.model_dump(exclude_unset=True))
    return labelled


@router.delete("/{id}")
def erase_one(id: CropId, service: Running, caller: Caller) -> Erased:
    service.gallery.erase_one(id, service.erasure_by(caller, id=id))
    return Erased(erased=1)
