"""What each method of the clients sends, and what it makes of the reply."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias, TypedDict, TypeVar, Unpack
from urllib.parse import quote

import httpx
from numpy.typing import ArrayLike

from fusereid import schemas
from fusereid.errors import FusereidError
from fusereid.schemas import MAX_REQUEST_BYTES, Comparison, GroupBy, Health, Match, Record, Stats, Vectors
from fusereid_client.exchange import Exchange, Plan, ServerError
from fusereid_client.pictures import Channels, File, Picture, Pictures, as_file, listed

BATCH = 64
Label = str | int
Time = datetime | float | str
Value = TypeVar("Value")
Each: TypeAlias = Value | Iterable[Value | None] | None
"""One value for all the crops, or one for each."""


class Filters(TypedDict, total=False):
    cameras: Label | Iterable[Label] | None
    exclude_cameras: Label | Iterable[Label] | None
    since: Time | None
    until: Time | None
    track_id: Label | None
    person_id: Label | None


class QueryOptions(Filters, total=False):
    top_k: int
    camera_id: Label | None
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
    boxes: ArrayLike | None = None,
    channels: Channels | None = None,
    captured_at: Each[Time] = None,
    track_id: Each[Label] = None,
    person_id: Each[Label] = None,
    id: Each[Label] = None,
) -> Plan[list[Record]]:
    """Store crops, or the `boxes` of one frame. They go 64 to a request, and each request is all or nothing."""
    pictures = listed(images, boxes, channels)
    given = {"camera_id": camera_id, "captured_at": captured_at, "track_id": track_id, "person_id": person_id, "id": id}
    columns = {name: _column(name, value, len(pictures)) for name, value in given.items()}
    columns["id"] = [each or uuid.uuid4().hex for each in columns["id"]]
    records: list[Record] = []
    for start, files in _batches(pictures, channels):
        fields = {name: values[start : start + len(files)] for name, values in columns.items()}
        # The server's time goes mostly by the number of fields.
        fields = {
            name: values[:1] if len(set(values)) == 1 and name != "id" else values for name, values in fields.items()
        }
        reply = yield from _post(exchange, "/gallery", files, fields, start)
        records += schemas.Added.model_validate_json(reply).items
    return records


def query(
    exchange: Exchange,
    images: Pictures,
    *,
    box: ArrayLike | None = None,
    channels: Channels | None = None,
    **options: Unpack[QueryOptions],
) -> Plan[list[Match]]:
    """Rank the gallery against one person: a crop, several of one track, or the `box` of a frame."""
    files = [as_file(picture, channels) for picture in listed(images, box, channels)]
    return schemas.Matches.model_validate_json((yield from _post(exchange, "/query", files, _fields(options)))).results


def embed(
    exchange: Exchange, images: Pictures, *, boxes: ArrayLike | None = None, channels: Channels | None = None
) -> Plan[list[Vectors]]:
    """Each crop's embedding and parts. Nothing is stored."""
    vectors: list[Vectors] = []
    for start, files in _batches(listed(images, boxes, channels), channels):
        vectors += schemas.Embedded.model_validate_json((yield from _post(exchange, "/embed", files, {}, start))).items
    return vectors


def compare(
    exchange: Exchange, first: Picture, second: Picture, *, channels: Channels | None = None
) -> Plan[Comparison]:
    """What a query with the first crop would say of the second, and how their parts align."""
    files = [as_file(first, channels), as_file(second, channels)]
    return Comparison.model_validate_json((yield from _post(exchange, "/compare", files, {})))


def get(exchange: Exchange, id: Label) -> Plan[Record]:
    return Record.model_validate_json((yield from exchange.send("GET", _path(id))))


def image(exchange: Exchange, id: Label) -> Plan[bytes]:
    """A stored crop, as it was uploaded."""
    return (yield from exchange.send("GET", f"{_path(id)}/image"))


def page(
    exchange: Exchange, *, limit: int = 100, after: str | None = None, **filters: Unpack[Filters]
) -> Plan[schemas.Page]:
    """Records in order of arrival. Pass a page's `next` as `after` for the one that follows."""
    reply = yield from exchange.send("GET", "/gallery", params=_fields({"limit": limit, "after": after, **filters}))
    return schemas.Page.model_validate_json(reply)


def label(exchange: Exchange, id: Label, **labels: Unpack[Labels]) -> Plan[Record]:
    """Change the labels that are given. None clears one."""
    changes = {name: None if value is None else _text(value) for name, value in labels.items()}
    return Record.model_validate_json((yield from exchange.send("PATCH", _path(id), json=changes)))


def erase(
    exchange: Exchange, id: Label | None = None, *, everything: bool = False, **filters: Unpack[Filters]
) -> Plan[int]:
    """Erase one crop, or those that meet every filter. Return how many there were, which is 0 for an unknown id."""
    conditions = _fields(filters)
    # Leaving such a filter out would erase more than was meant.
    if unset := [name for name in filters if not conditions.get(name)]:
        raise FusereidError(f"nothing was erased, because {unset[0]} is None or empty")
    path, params = "/gallery" if id is None else _path(id), conditions | ({"everything": "true"} if everything else {})
    try:
        return schemas.Erased.model_validate_json((yield from exchange.send("DELETE", path, params=params))).erased
    except ServerError as error:
        if id is None or error.status != 404:
            raise
        return 0


def stats(exchange: Exchange) -> Plan[Stats]:
    """How many crops each camera has, and from when to when."""
    return Stats.model_validate_json((yield from exchange.send("GET", "/stats")))


def health(exchange: Exchange) -> Plan[Health]:
    return Health.model_validate_json((yield from exchange.send("GET", "/healthz")))


def _post(exchange: Exchange, path: str, files: list[File], fields: Mapping[str, Any], start: int = 0) -> Plan[bytes]:
    """`start` is the place of the first file in the whole call, which is what an error should give."""
    # Encoded whole, because httpx would otherwise write each of its hundreds of pieces to the socket by itself.
    form = httpx.Request("POST", path, files=[("image", file) for file in files], data=fields)
    try:
        return (yield from exchange.send("POST", path, content=form.read(), headers=form.headers))
    except ServerError as error:
        if start and (culprit := error.problem.image):
            message = error.problem.message.replace(f"image {culprit.index}", f"image {start + culprit.index}", 1)
            culprit.index += start
            raise ServerError(error.status, error.problem.model_copy(update={"message": message})) from None
        raise


def _batches(pictures: Sequence[Picture], channels: Channels | None) -> Iterator[tuple[int, list[File]]]:
    files, size = list[File](), 0
    for done, picture in enumerate(pictures, 1):
        files.append(as_file(picture, channels))
        size += len(files[-1].data)
        if len(files) == BATCH or size > MAX_REQUEST_BYTES // 8 or done == len(pictures):
            yield done - len(files), files
            files, size = [], 0


def _path(id: Label) -> str:
    """An id stays one step of the path, whatever it holds."""
    if not (text := _text(id)).strip("."):
        raise FusereidError(f"{text!r} is not an id")
    return f"/gallery/{quote(text, safe='')}"


def _column(name: str, value: object, count: int) -> list[str]:
    values = _texts(value)
    if isinstance(values, str):
        return [values] * count
    if len(values) != count:
        raise FusereidError(f"{name} has {len(values)} values for {count} crops; give one value, or one for each")
    return values


def _fields(options: Mapping[str, object]) -> dict[str, str | list[str]]:
    return {name: _texts(value) for name, value in options.items() if value is not None}


def _texts(value: Any) -> str | list[str]:
    value = value.tolist() if hasattr(value, "tolist") else value  # An array or a tensor, as from a tracker.
    return (
        [_text(each) for each in value] if isinstance(value, Iterable) and not isinstance(value, str) else _text(value)
    )


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # Trackers keep ids in float arrays.
        value = int(value)
    return "" if value is None else value.isoformat() if isinstance(value, datetime) else str(value)
