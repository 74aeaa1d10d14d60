"""What travels over HTTP, shared by the server and the client."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    WithJsonSchema,
    model_validator,
)

from fusereid.labels import Camera, Label, Name, OptionalLabel
from fusereid.search.ranking import MAX_TOP_K
from fusereid.times import parse_time

MAX_IMAGES = 256
"""In one request."""
MAX_REQUEST_BYTES = 64 * 2**20
MAX_REQUEST_PIXELS = 128_000_000


def _split(values: Any) -> Any:
    if isinstance(values, list) and all(isinstance(value, str) for value in values):
        return [name for value in values for name in value.split(",")]
    return values


CropId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:@~=+-]*$", max_length=200)]
Cameras = Annotated[list[Name], BeforeValidator(_split), Field(max_length=1000)]
Moment = Annotated[
    datetime,
    BeforeValidator(lambda value: parse_time(str(value))),
    WithJsonSchema({"type": "string", "description": "ISO 8601 with a zone, or seconds since 1970"}),
]
GroupBy = Literal["track", "person"]


class Request(BaseModel):
    """A misspelt field is an error: ignoring it would widen a search, or an erasure."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Filter(Request):
    """Every condition that is given must hold."""

    cameras: Cameras = []
    exclude_cameras: Cameras = []
    since: Moment | None = None
    until: Moment | None = None
    track_id: Label | None = None
    person_id: Label | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.since and self.until and self.since > self.until:
            raise ValueError("since is later than until")
        return self

    def conditions(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(Filter.model_fields), exclude_defaults=True)


class QueryOptions(Filter):
    top_k: int = Field(10, ge=1, le=MAX_TOP_K)
    camera_id: Camera | None = Field(None, description="Where the query was taken. Never a filter.")
    rerank: bool = True
    group_by: GroupBy | None = Field(None, description="Return only the best crop of each track or person.")
    min_probability: float | None = Field(None, ge=0, le=1)
    expand: int = Field(0, ge=0, le=20, description="Add this many of the best results to the query, and ask again.")


class Labelling(Request):
    """A field that is left out stays as it is, and null clears it."""

    person_id: OptionalLabel = None
    track_id: OptionalLabel = None


class Record(BaseModel):
    id: str
    camera_id: str
    captured_at: datetime
    track_id: str | None = None
    person_id: str | None = None


class Distances(BaseModel):
    distance: float
    global_distance: float
    local_distance: float
    match_probability: float | None = Field(None, description="Null when the model has no calibration.")


class Match(Distances, Record):
    pass


class Added(BaseModel):
    items: list[Record]


Outcome = Literal["added", "present", "updated", "repeated", "erased", "too_old"]


class Indexed(BaseModel):
    outcomes: list[Outcome]
    """One for each image, in order."""


class Page(Added):
    total: int
    next: str | None = Field(description="Pass as `after` for the next page. Null on the last.")


class CameraStats(BaseModel):
    camera_id: str
    count: int
    first: datetime
    last: datetime


class Stats(BaseModel):
    count: int
    cameras: list[CameraStats]

    @classmethod
    def of(cls, cameras: Iterable[CameraStats]) -> Self:
        ordered = sorted(cameras, key=lambda camera: camera.camera_id)
        return cls(count=sum(camera.count for camera in ordered), cameras=ordered)


class Erased(BaseModel):
    erased: int


class Matches(BaseModel):
    model: str
    results: list[Match]


class Vectors(BaseModel):
    embedding: list[float]
    parts: list[list[float]]


class Embedded(BaseModel):
    model: str
    items: list[Vectors]


class Comparison(Distances):
    model: str
    path: list[list[int]] = Field(description="Pairs of parts, the first image's and the second's.")


class Health(BaseModel):
    ready: bool
    model: str
    next_model: str | None = Field(None, description="The model that `fusereid reembed` is moving the gallery to.")
    device: Literal["cpu", "cuda"]
    precision: Literal["int8", "float", "half"]
    index: Literal["exact", "ivf", "redis"]
    index_device: Literal["cpu", "cuda"]
    count: int | None = Field(description="Null when the server has keys and the request gives none.")


class Culprit(BaseModel):
    index: int
    filename: str | None


class Problem(BaseModel):
    """The shape of every error."""

    error: str
    message: str
    image: Culprit | None = None
