"""What travels over HTTP, shared by the server and the client."""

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
from fusereid.times import parse_time

MAX_IMAGES = 256
"""In one request."""
MAX_REQUEST_BYTES = 64 * 2**20
MAX_TOP_K = 1000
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
GroupBy = Literal["track", "person", "sighting", "identity"]
LinkId = Annotated[str, StringConstraints(pattern=r"^[1-9][0-9]{0,14}$")]
"""Of a sighting or an identity."""
MAX_IDS = 1000
LinkIds = Annotated[list[LinkId], BeforeValidator(_split), Field(max_length=MAX_IDS)]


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
    identity_id: LinkId | None = None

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
    captured_at: Moment | None = Field(None, description="When the query was taken. Never a filter.")
    crop_id: CropId | None = Field(None, description="Ask with this stored crop, in the place of an image.")
    like_identity: LinkId | None = Field(None, description="Ask with this identity's best crops.")
    rerank: bool = Field(True, description="False orders by the model's global distance alone.")
    group_by: GroupBy | None = Field(None, description="Return only the best crop of each.")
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


class Linked(Record):
    """Both are null until the crop has been linked, and when linking is off."""

    identity_id: str | None = None
    sighting_id: str | None = None


class Distances(BaseModel):
    distance: float
    global_distance: float
    local_distance: float
    match_probability: float | None = Field(None, description="Null when the model has no calibration.")


class Match(Distances, Linked):
    pass


class Added(BaseModel):
    items: list[Linked]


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


class Route(BaseModel):
    origin: str
    destination: str
    seconds: float = Field(description="The likeliest time from one camera to the other, by their own clocks.")
    links: int = Field(description="About how many links took that long.")


class Learnt(BaseModel):
    """What the site has learnt by itself."""

    corrected_cameras: int = Field(description="How many have seen enough people for their look to be taken out.")
    linking: bool
    identities: int = Field(0, description="Without stray fragments.")
    sightings: int = 0
    metric_links: int = Field(0, description="The links between cameras that the metric was learnt from.")
    travel_times: bool = Field(False, description="Whether any are in use.")
    routes: list[Route] = []
    reliance: float = Field(0, description="How far the ranking goes by the links and the metric, from 0 to 1.")


class Stats(BaseModel):
    count: int
    cameras: list[CameraStats]
    learnt: Learnt | None = None


class Erased(BaseModel):
    erased: int


class Matches(BaseModel):
    model: str
    results: list[Match]


class Identity(BaseModel):
    id: str
    person_id: str | None = Field(description="The label that a user gave to any of its crops.")
    first: datetime
    last: datetime
    cameras: list[str]
    crops: int


class Identities(BaseModel):
    items: list[Identity]
    total: int
    next: str | None = Field(description="Pass as `after` for the next page. Null on the last.")


class Sighting(BaseModel):
    id: str
    camera_id: str
    first: datetime
    last: datetime
    crops: int
    crop_id: str = Field(description="Its best crop.")


class Journey(Identity):
    sightings: list[Sighting] = Field(description="In order of time.")


class Choice(Request):
    """The crops that a correction is about."""

    identities: LinkIds = []
    sightings: LinkIds = []
    crops: Annotated[list[CropId], Field(max_length=MAX_IDS)] = []


class Naming(Request):
    person_id: OptionalLabel = Field(description="Null clears it.")


class ErasedSightings(Erased):
    unknown: list[str] = Field(description="Sightings that were not there. They may have been joined to others.")
    near_misses: list[Match] = Field(description="The best crop of each remaining sighting that may be the person.")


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
    pending: int | None = Field(None, description="Crops that linking has yet to take in. Null when `count` is.")


class Culprit(BaseModel):
    index: int
    filename: str | None


class Problem(BaseModel):
    """The shape of every error."""

    error: str
    message: str
    image: Culprit | None = None
