"""The clients' methods for identities: who was seen, where they went, and corrections."""

from collections.abc import Iterable
from itertools import batched
from typing import TypedDict, Unpack

from fusereid.schemas import MAX_IDS, ErasedSightings, Identities, Journey
from fusereid_client.calls import Filters, Label, fields_of, path_of
from fusereid_client.exchange import Exchange, Plan
from fusereid_client.values import text, texts

Ids = Label | Iterable[Label]


class Choice(TypedDict, total=False):
    identities: Ids
    sightings: Ids
    crops: Ids


def identities(
    exchange: Exchange, *, limit: int = 100, after: str | None = None, strays: bool = False, **filters: Unpack[Filters]
) -> Plan[Identities]:
    """Those who have any crop inside the filters. `total` counts them. Pass a page's `next` as `after`."""
    params = fields_of({"limit": limit, "after": after, "strays": strays, **filters})
    return Identities.model_validate_json((yield from exchange.send("GET", "/identities", params=params)))


def identities_csv(exchange: Exchange, *, strays: bool = False, **filters: Unpack[Filters]) -> Plan[bytes]:
    """All of them, as a file for a spreadsheet."""
    params = fields_of({"format": "csv", "strays": strays, **filters})
    return (yield from exchange.send("GET", "/identities", params=params))


def journey(exchange: Exchange, identity_id: Label) -> Plan[Journey]:
    """One identity, with its sightings in order of time."""
    return Journey.model_validate_json((yield from exchange.send("GET", _path(identity_id))))


def journey_csv(exchange: Exchange, identity_id: Label) -> Plan[bytes]:
    return (yield from exchange.send("GET", _path(identity_id), params={"format": "csv"}))


def merge(exchange: Exchange, identity_id: Label, **choice: Unpack[Choice]) -> Plan[Journey]:
    """Say that these are this person too. Return the merged identity, whose id may be that of any of them."""
    return (yield from _correct(exchange, identity_id, "merge", choice))


def split(exchange: Exchange, identity_id: Label, **choice: Unpack[Choice]) -> Plan[Journey]:
    """Say that these are one other person. Return the identity that they are in afterwards."""
    return (yield from _correct(exchange, identity_id, "split", choice))


def reject(exchange: Exchange, identity_id: Label, **choice: Unpack[Choice]) -> Plan[Journey]:
    """Say that these are not this person, whether they are linked now or not. Return this person."""
    return (yield from _correct(exchange, identity_id, "reject", choice))


def label_identity(exchange: Exchange, identity_id: Label, person_id: Label | None) -> Plan[Journey]:
    """Give a `person_id` to every crop that the identity has now. None clears it."""
    reply = yield from exchange.send("PATCH", _path(identity_id), json={"person_id": text(person_id) or None})
    return Journey.model_validate_json(reply)


def erase_sightings(exchange: Exchange, ids: Ids) -> Plan[ErasedSightings]:
    """Erase the crops of these sightings. The reply lists what remains that looks most like them."""
    whole = ErasedSightings(erased=0, unknown=[], near_misses=[])
    for some in batched(_listed(ids), MAX_IDS, strict=False):
        params = {"ids": ",".join(some)}
        part = ErasedSightings.model_validate_json((yield from exchange.send("DELETE", "/sightings", params=params)))
        whole = part.model_copy(update={"erased": whole.erased + part.erased, "unknown": whole.unknown + part.unknown})
    return whole


def _correct(exchange: Exchange, identity_id: Label, how: str, choice: Choice) -> Plan[Journey]:
    body = {name: _listed(ids) for name, ids in choice.items()}
    return Journey.model_validate_json((yield from exchange.send("POST", f"{_path(identity_id)}/{how}", json=body)))


def _path(identity_id: Label) -> str:
    return path_of(identity_id, "/identities")


def _listed(ids: object) -> list[str]:
    return [found] if isinstance(found := texts(ids), str) else found
