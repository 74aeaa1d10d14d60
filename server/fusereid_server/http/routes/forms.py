"""Reading requests: the multipart forms, and the checks that every route shares."""

from collections import Counter
from typing import Annotated, Any

from fastapi import Depends, Request, UploadFile
from pydantic import BeforeValidator, Field, field_validator
from starlette.formparsers import MultiPartParser

from fusereid import schemas
from fusereid.labels import Camera, OptionalLabel
from fusereid.schemas import MAX_IMAGES, MAX_REQUEST_BYTES, CropId, Filter, Moment, QueryOptions
from fusereid_server.embedding.model import Picture
from fusereid_server.faults import Invalid
from fusereid_server.gallery.adding import Upload
from fusereid_server.gallery.gallery import Gallery

# Starlette would spill files over 1 MB into the temporary folder. Crops belong in the gallery alone.
MultiPartParser.spool_max_size = MAX_REQUEST_BYTES

_BLANK_IS_NONE = BeforeValidator(lambda value: value or None)
_SEND_A_FILE = "Send each picture as a file in multipart/form-data, as curl -F image=@crop.jpg does"
_ALWAYS_REPEATABLE = {"image", "cameras", "exclude_cameras", "ids"}


class Images(schemas.Request):
    image: list[UploadFile] = Field(min_length=1, max_length=MAX_IMAGES)

    @field_validator("image", mode="before")
    @classmethod
    def _are_files(cls, images: Any) -> Any:
        if any(isinstance(image, str) for image in images):
            raise ValueError(f"this is text, such as base64 or a path. {_SEND_A_FILE}")
        return images

    def pictures(self) -> list[Picture]:
        return [
            Picture(file.file.read(), place, file.filename and file.filename[-200:])
            for place, file in enumerate(self.image)
        ]


class Pair(Images):
    image: list[UploadFile] = Field(min_length=2, max_length=2)


class QueryForm(QueryOptions, Images):
    """Several images are taken as one person's track."""

    image: list[UploadFile] = Field(default_factory=list, max_length=MAX_IMAGES)


class UploadForm(Images):
    """Give each field once for all images, or once per image. A blank value means none."""

    camera_id: list[Camera] = Field(min_length=1)
    captured_at: list[Annotated[Moment | None, _BLANK_IS_NONE]] = []
    track_id: list[OptionalLabel] = []
    person_id: list[OptionalLabel] = []
    id: list[Annotated[CropId | None, _BLANK_IS_NONE]] = []

    def uploads(self) -> list[Upload]:
        count = len(self.image)
        columns: dict[str, list[Any]] = {name: values or [None] for name, values in self if name != "image"}
        for name, values in columns.items():
            if len(values) not in (1, count):
                raise Invalid(
                    f"{name} is given {len(values)} times for {count} images; give it once, or once per image"
                )
        if len(self.id) < count and any(self.id):
            raise Invalid(f"one id cannot name {count} images; give an id per image")
        return [
            Upload(data, filename=filename, **{name: values[row % len(values)] for name, values in columns.items()})
            for data, row, filename in self.pictures()
        ]


async def refuse_ignored_input(request: Request) -> None:
    """FastAPI would pass over these in silence, and the caller would get an answer to another question."""
    path, kind = request.scope["path"], request.headers.get("content-type", "").lower()
    of_identities = path.startswith("/identities")
    takes_query = (
        request.method == "GET" if of_identities else path in ("/gallery", "/sightings") and request.method != "POST"
    )
    if request.query_params and not takes_query:
        raise Invalid("this route takes no query string; send its fields in the body")
    is_form = "multipart/form-data" in kind or (path == "/query" and "x-www-form-urlencoded" in kind)
    if request.method == "POST" and not (is_form or of_identities):
        raise Invalid(f"this route takes no JSON, base64 or bare picture. {_SEND_A_FILE}")
    fields = await request.form() if path == "/query" else request.query_params
    for name, times in Counter(name for name, _ in fields.multi_items()).items():
        if times > 1 and name not in _ALWAYS_REPEATABLE:
            raise Invalid(f"{name[:60]} is given {times} times; give it once")
        if name in Filter.model_fields and fields[name] == "":
            raise Invalid(f"{name} is empty; give it a value, or leave it out")
    if request.method in ("GET", "DELETE") and await request.body():
        raise Invalid("this route takes no body; send filters in the query string")


async def _gallery(request: Request) -> Gallery:
    gallery: Gallery = request.app.state.gallery
    return gallery


async def _caller(request: Request) -> str:
    caller: str = request.state.caller
    return caller


Served = Annotated[Gallery, Depends(_gallery)]
Caller = Annotated[str, Depends(_caller)]
