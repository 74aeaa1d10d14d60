"""Adding, reading, labelling and erasing crops."""

import threading
from typing import Annotated

from fastapi import APIRouter, File, Query, Response
from pydantic import Field

from fusereid.model.imaging import media_type
from fusereid.schemas import Added, CropId, Erased, Filter, Indexed, Labelling, Linked, Page
from fusereid_server.faults import Invalid
from fusereid_server.gallery import adding, erasing, records
from fusereid_server.http.routes.forms import Caller, Served, UploadForm

router = APIRouter(prefix="/gallery", tags=["gallery"])
_image_readers = threading.Semaphore(2)
"""Nothing counts an image's bytes until it has been read."""


class Listing(Filter):
    limit: int = Field(100, ge=1, le=1000)
    after: int = Field(0, ge=0, lt=2**63, description="The `next` of the page before.")


class Erasure(Filter):
    everything: bool = Field(False, description="Erase the whole gallery. It takes no filter.")


@router.post("", status_code=201)
def add(form: Annotated[UploadForm, File()], gallery: Served) -> Added:
    """Store crops, all or none. With ids, the request can be repeated safely."""
    return Added(items=[Linked.model_construct(**vars(record)) for record in adding.add(gallery, form.uploads())])


@router.post("/once")
def add_once(form: Annotated[UploadForm, File()], gallery: Served, caller: Caller) -> Indexed:
    """Store the pictures that the gallery has never held, as `fusereid index` does. It knows them by their bytes."""
    outcomes = adding.add_once(gallery, form.uploads())
    if updated := outcomes.count("updated"):
        gallery.audit.record("label", caller, crops=updated)
    return Indexed(outcomes=outcomes)


@router.get("")
def page(listing: Annotated[Listing, Query()], gallery: Served, caller: Caller) -> Page:
    """List records in order of arrival."""
    found = records.page(gallery, listing, listing.after, listing.limit)
    gallery.audit.record("list", caller, results=len(found.items), **listing.conditions())
    return found


@router.delete("")
def erase(erasure: Annotated[Erasure, Query()], gallery: Served, caller: Caller) -> Erased:
    """Erase the crops that meet every condition, from results and from the files."""
    if erasure.everything == bool(erasure.conditions()):
        raise Invalid(
            "give either a filter (person_id, identity_id, track_id, cameras, since, until) or everything=true"
        )
    if erasure.track_id is not None and not erasure.cameras:
        raise Invalid("give cameras with track_id: other cameras may use the same track id for other people")
    return Erased(erased=erasing.erase(gallery, erasure, caller))


@router.get("/{id}")
def record(id: CropId, gallery: Served, caller: Caller) -> Linked:
    found = records.record_of(gallery, id)
    gallery.audit.record("read", caller, id=id)
    return found


@router.get("/{id}/image", response_class=Response, responses={200: {"content": {"image/*": {}}}})
def image(id: CropId, gallery: Served, caller: Caller) -> Response:
    """The crop, byte for byte as it was uploaded."""
    with _image_readers:
        _, crop = records.crop_of(gallery.store, id)
    gallery.audit.record("view", caller, id=id)
    return Response(crop.image, media_type=media_type(crop.image))


@router.patch("/{id}")
def label(id: CropId, changes: Labelling, gallery: Served, caller: Caller) -> Linked:
    labelled = records.label(gallery, id, changes)
    gallery.audit.record("label", caller, id=id, **changes.model_dump(exclude_unset=True))
    return labelled


@router.delete("/{id}")
def erase_one(id: CropId, gallery: Served, caller: Caller) -> Erased:
    erasing.erase_one(gallery, id, caller)
    return Erased(erased=1)
