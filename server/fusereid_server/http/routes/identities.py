"""Who was seen, where they went, and putting that right."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from fusereid.schemas import Choice, ErasedSightings, Identities, Journey, LinkId, LinkIds, Naming, Request
from fusereid_server.gallery import people
from fusereid_server.gallery.gallery import Gallery
from fusereid_server.http.routes.crops import Listing
from fusereid_server.http.routes.forms import Caller, Served
from fusereid_server.http.spreadsheets import identities_csv, journey_csv
from fusereid_server.identities import correcting, journeys
from fusereid_server.identities.linking import Linking

router = APIRouter(tags=["identities"])
_OR_CSV: dict[int | str, dict[str, object]] = {200: {"content": {"text/csv": {}}}}


class Format(Request):
    format: Literal["json", "csv"] = "json"


class IdentityListing(Listing, Format):
    strays: bool = Field(False, description="Also list the fragments that have too few crops to count as visitors.")


class Sightings(Request):
    ids: Annotated[LinkIds, Field(min_length=1)]


@router.get("/identities", response_model=Identities, responses=_OR_CSV)
def identities(listing: Annotated[IdentityListing, Query()], gallery: Served, caller: Caller) -> Identities | Response:
    """Those who have any crop inside the filter. A CSV is not paged."""
    as_csv = listing.format == "csv"
    found = journeys.identities(
        gallery.linking, listing, listing.after, None if as_csv else listing.limit, listing.strays
    )
    gallery.audit.record("list identities", caller, results=len(found.items), **listing.conditions())
    return Response(identities_csv(found.items), media_type="text/csv") if as_csv else found


@router.get("/identities/{id}", response_model=Journey, responses=_OR_CSV)
def journey(id: LinkId, how: Annotated[Format, Query()], gallery: Served, caller: Caller) -> Journey | Response:
    found = _journey(gallery, id)
    gallery.audit.record("journey", caller, identity_id=id)
    return Response(journey_csv(found), media_type="text/csv") if how.format == "csv" else found


@router.patch("/identities/{id}")
def label_identity(id: LinkId, naming: Naming, gallery: Served, caller: Caller) -> Journey:
    """Give a `person_id` to every crop that the identity has now."""
    labelled = people.label_identity(gallery, id, naming.person_id)
    gallery.audit.record("label", caller, identity_id=id, person_id=naming.person_id)
    return _journey(gallery, labelled)


@router.post("/identities/{id}/merge")
def merge(id: LinkId, choice: Choice, gallery: Served, caller: Caller) -> Journey:
    """These are this person too. A crop brings the rest of its sighting. The reply is the merged identity."""
    return _correct(correcting.merge, gallery, id, choice, caller)


@router.post("/identities/{id}/split")
def split(id: LinkId, choice: Choice, gallery: Served, caller: Caller) -> Journey:
    """These are one other person. The reply is the identity that they are in afterwards."""
    return _correct(correcting.split, gallery, id, choice, caller)


@router.post("/identities/{id}/reject")
def reject(id: LinkId, choice: Choice, gallery: Served, caller: Caller) -> Journey:
    """These are not this person, whether they are in the identity now or not. The reply is this person."""
    return _correct(correcting.reject, gallery, id, choice, caller)


@router.delete("/sightings")
def erase_sightings(sightings: Annotated[Sightings, Query()], gallery: Served, caller: Caller) -> ErasedSightings:
    """Erase the crops of these sightings, and list what remains that looks most like them."""
    return people.erase_sightings(gallery, sightings.ids, caller)


def _journey(gallery: Gallery, identity_id: str) -> Journey:
    return journeys.journey(gallery.linking, gallery.searcher().space, identity_id)


def _correct(
    how: Callable[[Linking, str, Choice], str], gallery: Gallery, id: str, choice: Choice, caller: str
) -> Journey:
    outcome = how(gallery.linking, id, choice)
    details: dict[str, Any] = choice.model_dump(exclude={"crops"}) | {"crops": len(choice.crops)}
    gallery.audit.record(how.__name__, caller, identity_id=id, **details)
    return _journey(gallery, outcome)
