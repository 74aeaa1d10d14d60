"""Reading requests: the multipart forms, and the checks that every route shares."""

from collections import Counter
from typing import Annotated, Any

from fastapi import Depends, Request, UploadFile
from pydantic import BeforeValidator, Field
from starlette.formparsers import MultiPartParser

from fusereid import schemas
from fusereid.labels import Camera, OptionalLabel
from fusereid.schemas import MAX_IMAGES, MAX_REQUEST_BYTES, CropId, Moment, QueryOptions
from fusereid_server.gallery.crops import Upload
from fusereid_server.inference import Picture
from fusereid_server.refusals import invalid
from fusereid_server.service import Service

# Starlette would spill files over 1 MB into the temporary folder. Crops belong in the gallery alone.
MultiPartParser.spool_max_size = MAX_REQUEST_BYTES

_BLANK_IS_NONE = BeforeValidator(lambda value: value or None)
_PER_IMAGE = ("camera_id", "captured_at", "track_id", "person_id", "id")
_ALWAYS_REPEATABLE = {"image", "cameras", "exclude_cameras"}


class Images(schemas.Request):
    image: list[UploadFile] = Field(min_length=1, max_length=MAX_IMAGES)

    def pictures(self) -> list[Picture]:
        return [Picture(file.file.read(), file.filename and file.filename[-200:]) for file in self.image]


class Pair(Images):
    image: list[UploadFile] = Field(min_length=2, max_length=2)


class QueryForm(QueryOptions, Images):
    """Several images are taken as one person's track."""


class UploadForm(Images):
    """Give each field once for all images, or once per image. A blank value means none."""

    camera_id: list[Camera] = Field(min_length=1)
    captured_at: list[Annotated[Moment | None, _BLANK_IS_NONE]] = []
    track_id: list[OptionalLabel] = []
    person_id: list[OptionalLabel] = []
    id: list[Annotated[CropId | None, _BLANK_IS_NONE]] = []

    def uploads(self) -> list[Upload]:
        count = len(self.image)
        columns: dict[str, list[Any]] = {name: getattr(self, name) or [None] for name in _PER_IMAGE}
        for name, values in columns.items():
            if len(values) not in (1, count):
                raise invalid(
                    f"{name} is given {len(values)} times for {count} images; give it once, or once per image"
                )
        if len(self.id) < count and any(self.id):
            raise invalid(f"one id cannot name {count} images; give an id per image")
        return [
            Upload(data, filename=filename, **{name: values[row % len(values)] for name, values in columns.items()})
            for row, (data, filename) in enumerate(self.pictures())
        ]


async def refuse_ignored_input(request: Request) -> None:
    """FastAPI would pass over these in silence, and the caller would get an answer to another question."""
    takes_query = request.scope["path"] == "/gallery" and request.method != "POST"
    if request.query_params and not takes_query:
        raise invalid("this route takes no query string; send its fields in the body")
    fields = await request.form() if request.scope["path"] == "/query" else request.query_params
    for name, times in Counter(name for name, _ in fields.multi_items()).items():
        if times > 1 and name not in _ALWAYS_REPEATABLE:
            raise invalid(f"{name[:60]} is given {times} times; give it once")
    if request.method in ("GET", "DELETE") and await request.body():
        raise invalid("this route takes no body; send filters in the query string")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(request: Request) -> str:
    caller: str = request.state.caller
    return caller


Running = Annotated[Service, Depends(_service)]
Caller = Annotated[str, Depends(_caller)]
