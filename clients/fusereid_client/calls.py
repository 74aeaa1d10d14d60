"""What each method of the clients sends, and what it makes of the reply."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypedDict, Unpack
from urllib.parse import quote

import httpx

from fusereid import schemas
from fusereid.errors import FusereidError, ImageError
from fusereid.schemas import MAX_REQUEST_BYTES, Comparison, GroupBy, Health, Linked, Match, Stats, Vectors
from fusereid_client.boxes import Boxes, BoxFormat, Classes, Detections
from fusereid_client.exchange import Exchange, Plan, ServerError
from fusereid_client.pictures import Channels, File, Picture, Pictures, as_file, listed
from fusereid_client.values import text, texts

BATCH = 64
_NARROWING = ("cameras", "since", "until", "track_id", "person_id", "identity_id", "min_probability")
Label = str | int
Time = datetime | float | str
type Each[Value] = Value | Iterable[Value | None] | None
"""One value for all the crops, or one for each."""


class Filters(TypedDict, total=False):
    cameras: Label | Iterable[Label] | None
    exclude_cameras: Label | Iterable[Label] | None
    since: Time | None
    until: Time | None
    track_id: Label | None
    person_id: Label | None
    identity_id: Label | None


class QueryOptions(Filters, total=False):
    top_k: int
    camera_id: Label | None
    captured_at: Time | None
    crop_id: Label | None
    like_identity: Label | None
    rerank: bool
    group_by: GroupBy | None
    min_probability: float | None
    expand: int


class Labels(TypedDict, total=False):
    person_id: Label | None
    track_id: Label | None


def add(
    exchange: Exchange,
    images: Pictures,
    camera_id: Each[Label],
    *,
    boxes: Boxes | None = None,
    box_format: BoxFormat | None = None,
    classes: Classes | None = None,
    channels: Channels | None = None,
    captured_at: Each[Time] = None,
    track_id: Each[Label] = None,
    person_id: Each[Label] = None,
    id: Each[Label] = None,
) -> Plan[list[Linked | None]]:
    """Store crops, or the `boxes` of one frame. They go 64 to a request, and each request is all or nothing.

    A box that lies outside the frame, or is no person's, has None in the place of its record.
    """
    pictures = listed(images, boxes, channels, box_format, classes)
    if track_id is None and isinstance(boxes, Detections):
        track_id = boxes.tracker_id
    given = {"camera_id": camera_id, "captured_at": captured_at, "track_id": track_id, "person_id": person_id, "id": id}
    columns = {name: _column(name, value, len(pictures)) for name, value in given.items()}
    columns["id"] = [each or uuid.uuid4().hex for each in columns["id"]]
    records: dict[int, Linked] = {}
    for files in _batches(pictures, channels):
        reply = yield from _post(exchange, "/gallery", files, _columns_of(files, columns))
        records.update(zip(files, schemas.Added.model_validate_json(reply).items, strict=True))
    return [records.get(place) for place in range(len(pictures))]


def add_once(
    exchange: Exchange,
    images: Pictures,
    camera_id: Each[Label],
    *,
    captured_at: Each[Time] = None,
    track_id: Each[Label] = None,
    person_id: Each[Label] = None,
    id: Each[Label] = None,
) -> Plan[list[schemas.Outcome]]:
    """Store the files that the gallery has never held, as `fusereid index` does, and say what became of each."""
    pictures = listed(images, None, None, None)
    given = {"camera_id": camera_id, "captured_at": captured_at, "track_id": track_id, "person_id": person_id, "id": id}
    columns = {name: _column(name, value, len(pictures)) for name, value in given.items()}
    outcomes: list[schemas.Outcome] = []
    for files in _batches(pictures, None):
        reply = yield from _post(exchange, "/gallery/once", files, _columns_of(files, columns))
        outcomes += schemas.Indexed.model_validate_json(reply).outcomes
    return outcomes


def query(
    exchange: Exchange,
    images: Pictures | None = None,
    *,
    box: Boxes | None = None,
    box_format: BoxFormat | None = None,
    channels: Channels | None = None,
    **options: Unpack[QueryOptions],
) -> Plan[list[Match]]:
    """Rank the gallery against one person: a crop, several of one track, or the `box` of a frame.

    `crop_id` or `like_identity` names what is stored, in the place of a picture.
    """
    pictures = [] if images is None else listed(images, box, channels, box_format)
    files = {place: as_file(picture, channels) for place, picture in enumerate(pictures) if picture is not None}
    if box is not None and len(files) != 1:
        raise ImageError(f"a query takes the box of one person within the frame, and {len(files)} were given")
    return schemas.Matches.model_validate_json(
        (yield from _post(exchange, "/query", files, fields_of(options)))
    ).results


def embed(
    exchange: Exchange,
    images: Pictures,
    *,
    boxes: Boxes | None = None,
    box_format: BoxFormat | None = None,
    classes: Classes | None = None,
    channels: Channels | None = None,
) -> Plan[list[Vectors | None]]:
    """Each crop's embedding and parts, with None where `add` would have it. Nothing is stored."""
    pictures = listed(images, boxes, channels, box_format, classes)
    vectors: dict[int, Vectors] = {}
    for files in _batches(pictures, channels):
        reply = yield from _post(exchange, "/embed", files, {})
        vectors.update(zip(files, schemas.Embedded.model_validate_json(reply).items, strict=True))
    return [vectors.get(place) for place in range(len(pictures))]


def compare(
    exchange: Exchange, first: Picture, second: Picture, *, channels: Channels | None = None
) -> Plan[Comparison]:
    """What a query with the first crop would say of the second, and how their parts align."""
    files = {0: as_file(first, channels), 1: as_file(second, channels)}
    return Comparison.model_validate_json((yield from _post(exchange, "/compare", files, {})))


def get(exchange: Exchange, id: Label) -> Plan[Linked]:
    return Linked.model_validate_json((yield from exchange.send("GET", path_of(id))))


def image(exchange: Exchange, id: Label) -> Plan[bytes]:
    """A stored crop, as it was uploaded."""
    return (yield from exchange.send("GET", f"{path_of(id)}/image"))


def page(
    exchange: Exchange, *, limit: int = 100, after: str | None = None, **filters: Unpack[Filters]
) -> Plan[schemas.Page]:
    """Records in order of arrival. Pass a page's `next` as `after` for the one that follows."""
    reply = yield from exchange.send("GET", "/gallery", params=fields_of({"limit": limit, "after": after, **filters}))
    return schemas.Page.model_validate_json(reply)


def label(exchange: Exchange, id: Label, **labels: Unpack[Labels]) -> Plan[Linked]:
    """Change the labels that are given. None clears one."""
    changes = {name: text(value) or None for name, value in labels.items()}
    return Linked.model_validate_json((yield from exchange.send("PATCH", path_of(id), json=changes)))


def erase(
    exchange: Exchange, id: Label | None = None, *, everything: bool = False, **filters: Unpack[Filters]
) -> Plan[int]:
    """Erase one crop, or those that meet every filter. Return how many there were, which is 0 for an unknown id."""
    conditions = fields_of(filters)
    # Leaving such a filter out would erase more than was meant.
    if unset := [name for name in filters if not conditions.get(name)]:
        raise FusereidError(f"nothing was erased, because {unset[0]} is None or empty")
    path, params = (
        "/gallery" if id is None else path_of(id),
        conditions | ({"everything": "true"} if everything else {}),
    )
    try:
        return schemas.Erased.model_validate_json((yield from exchange.send("DELETE", path, params=params))).erased
    except ServerError as error:
        if id is None or error.status != 404:
            raise
        return 0


def stats(exchange: Exchange) -> Plan[Stats]:
    """How many crops each camera has, from when to when, and what the site has learnt."""
    return Stats.model_validate_json((yield from exchange.send("GET", "/stats")))


def health(exchange: Exchange) -> Plan[Health]:
    return Health.model_validate_json((yield from exchange.send("GET", "/healthz")))


def _post(exchange: Exchange, path: str, files: Mapping[int, File], fields: Mapping[str, Any]) -> Plan[bytes]:
    """`files` are keyed by their places in the whole call, which is what an error should give."""
    # Encoded whole, because httpx would otherwise write each of its hundreds of pieces to the socket by itself.
    form = httpx.Request("POST", path, files=[("image", file) for file in files.values()], data=fields)
    try:
        return (yield from exchange.send("POST", path, content=form.read(), headers=form.headers))
    except ServerError as error:
        if culprit := error.problem.image:
            place = list(files)[culprit.index]
            message = error.problem.message.replace(f"image {culprit.index}", f"image {place}", 1)
            culprit.index = place
            raise ServerError(error.status, error.problem.model_copy(update={"message": message})) from None
        raise


def _batches(pictures: Sequence[Picture | None], channels: Channels | None) -> Iterator[dict[int, File]]:
    files, size = dict[int, File](), 0
    for place, picture in enumerate(pictures):
        if picture is not None:
            files[place] = as_file(picture, channels)
            size += len(files[place].data)
        if files and (len(files) == BATCH or size > MAX_REQUEST_BYTES // 8 or place == len(pictures) - 1):
            yield files
            files, size = {}, 0


def _columns_of(files: Mapping[int, File], columns: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """A value that all share goes once, since the server's time goes mostly by the number of fields."""
    fields = {name: [values[place] for place in files] for name, values in columns.items()}
    return {
        name: values[:1] if len(set(values)) == 1 and not (name == "id" and values[0]) else values
        for name, values in fields.items()
    }


def path_of(id: Label, under: str = "/gallery") -> str:
    """An id stays one step of the path, whatever it holds."""
    if not (step := text(id)).strip("."):
        raise FusereidError(f"{step!r} is not an id")
    return f"{under}/{quote(step, safe='')}"


def _column(name: str, value: object, count: int) -> list[str]:
    values = texts(value)
    if isinstance(values, str):
        return [values] * count
    if len(values) != count:
        raise FusereidError(f"{name} has {len(values)} values for {count} crops; give one value, or one for each")
    return values


def fields_of(options: Mapping[str, object]) -> dict[str, str | list[str]]:
    fields = {name: texts(value) for name, value in options.items() if value is not None}
    # A form's empty field counts as left out, which would widen the search.
    if empty := [name for name in _NARROWING if name in fields and not any(fields[name])]:
        raise FusereidError(f"{empty[0]} is empty or NaN, so it cannot pick out crops")
    return fields
