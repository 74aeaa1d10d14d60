"""The store in Redis. This object keeps nothing that another server would need."""

import logging
from collections.abc import Iterator, Sequence
from urllib.parse import parse_qsl, urlencode

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from fusereid.errors import FusereidError, explain
from fusereid.schemas import Record
from fusereid.search.candidates import Probe
from fusereid_server.faults import Fault
from fusereid_server.storage.crops import Batch, Headers, Note, Stored, headers_of, id_hash
from fusereid_server.storage.redis import batches, layout, scripts, shortlist
from fusereid_server.storage.redis.buckets import Buckets
from fusereid_server.storage.redis.layout import Bucket, to_handles
from fusereid_server.storage.redis.nodes import Command, Nodes, pairs
from fusereid_server.storage.redis.scrubbing import scrub
from fusereid_server.storage.selection import Between, GroupBy, Mask, Selection, first_after, inside
from fusereid_server.storage.state import Space, State
from fusereid_server.storage.store import SMALL_NOTE, Cameras, Census, IndexInUse, Vectors

log = logging.getLogger(__name__)
CLOSING_SECONDS = 20
_EVERY_ROW = layout.rows_after(0)


class Options(BaseModel):
    """In the URL's query string, beside redis-py's own."""

    buckets: int = Field(16, ge=1, le=1024)
    """In a new gallery. It can use this many shards, and a query asks each."""
    scrub: bool = True
    graph: bool = False


class RedisStore:
    def __init__(self, url: str) -> None:
        address, _, query = url.partition("?")
        given = dict(parse_qsl(query))
        try:
            self._options = Options.model_validate(given)
        except ValidationError as error:
            raise FusereidError(f"in the gallery's URL, {explain(error.errors())}") from None
        others = urlencode({name: value for name, value in given.items() if name not in Options.model_fields})
        self.buckets = Buckets(Nodes(f"{address}?{others}", self._options.scrub), self._options.buckets)
        self.name, self._size, self._scrubs = self.buckets.nodes.name, 0, False

    def close(self) -> None:
        if self._scrubs:
            self._scrub(CLOSING_SECONDS)
        self.buckets.nodes.close()

    def keep_up(self) -> None:
        self.settle()
        self._scrub()

    def state(self) -> State | None:
        return self.buckets.state()

    def change(self, state: State) -> None:
        self.buckets.change(state)

    def sweep(self) -> None:
        for handles in self.buckets.scan([_EVERY_ROW], 256):
            self.buckets.run_on(scripts.SWEEP, handles["id"].tolist(), [], [[]] * len(handles), "replica")

    def notes(self, kind: str, keys: Sequence[bytes] | None = None) -> Iterator[Note]:
        """A mark lies in its crop's bucket, so every bucket is asked."""
        if keys:
            for values in self.buckets.ask_all(lambda bucket: ("HMGET", bucket.notes(kind), *keys)):
                yield from (note for note in zip(keys, values, strict=True) if note[1] is not None)
        cursors = dict.fromkeys(self.buckets.all if keys is None else (), b"0")
        while cursors:
            asked: dict[Bucket, list[Command]] = {
                bucket: [("HSCAN", bucket.notes(kind), cursor, "COUNT", 1024)] for bucket, cursor in cursors.items()
            }
            replies = self.buckets.run(asked)
            yield from (note for ((_, found),) in replies.values() for note in pairs(found).items())
            cursors = {bucket: cursor for bucket, ((cursor, _),) in replies.items() if cursor != b"0"}

    def note(self, kind: str, notes: Sequence[Note]) -> None:
        def write(bucket: Bucket, key: bytes, value: bytes) -> Command:
            command = ("HSET", bucket.notes(kind), key, value)
            return scripts.even_when_full(*command) if len(value) <= SMALL_NOTE else command

        places = self.buckets.by_bucket([id_hash(key.hex()) for key, _ in notes]).items()
        self.buckets.run({b: [write(b, *notes[i]) for i in at] for b, at in places}, "replica or disk")

    def forget(self, kind: str, keys: Sequence[bytes] | None = None) -> None:
        def commands(bucket: Bucket) -> list[Command]:
            if keys is None:  # It counts as an erasure, so that the files are scrubbed of them.
                return [("EVAL", scripts.FORGET, 2, bucket.state, bucket.notes(kind))]
            return [("HDEL", bucket.notes(kind), *keys)] if keys else []

        self.buckets.run({bucket: commands(bucket) for bucket in self.buckets.all}, "replica or disk")

    def add(self, batch: Batch) -> bool:
        return batches.add(self.buckets, batch)

    def relabel(self, headers: Headers, crops: Sequence[Stored]) -> Mask:
        news = map(layout.naming, crops, headers_of(crops), strict=True)
        each = [(old.tobytes(), *new) for old, new in zip(headers, news, strict=True)]
        return np.array(self.buckets.run_on(scripts.RELABEL, headers["id"].tolist(), [], each, "replica or disk"), bool)

    def remove(self, headers: Headers) -> int:
        rows = [[row.tobytes()] for row in headers["row"]]
        return sum(self.buckets.run_on(scripts.REMOVE, headers["id"].tolist(), [], rows, "replica or disk"))

    def purge(self) -> bool:
        """Removals that an earlier request gave up waiting for are made safe too. The rewrite is only begun."""
        self.buckets.run({bucket: [] for bucket in self.buckets.all}, "replica or disk")
        self._scrub()
        return True

    def settle(self, abort: bool = False) -> None:
        batches.settle(self.buckets, abort)

    def census(self) -> Census:
        asked: dict[Bucket, list[Command]] = {
            b: [("ZLEXCOUNT", b.index, *_EVERY_ROW), ("HMGET", b.state, "added", "erased")] for b in self.buckets.all
        }
        replies = self.buckets.run(asked).values()
        self._size = sum(count for count, _ in replies)
        return Census(self._size, sum(int(number or 0) for _, changes in replies for number in changes))

    def cameras(self) -> Cameras:
        ends = layout.BY_CAMERA, layout.BY_TRACK
        replies = self.buckets.ask_all(lambda bucket: ("EVAL", scripts.CAMERAS, 1, bucket.index, *ends))
        found = [camera for reply in replies for camera in reply]
        firsts, lasts = (to_handles([camera[end] for camera in found]) for end in (0, 1))
        return Cameras.of(
            firsts, np.array([each[2] for each in found], int), firsts["captured_at"], lasts["captured_at"]
        )

    def find(self, id_hashes: Sequence[bytes]) -> Headers:
        return self.buckets.fields(id_hashes)[0]

    def scan(self, wanted: Selection = ()) -> Iterator[Headers]:
        # No index has the times of arrival, but rows are in their order.
        latest = min((c.high for c in wanted if isinstance(c, Between) and c.column == "added_at"), default=np.inf)
        for handles in self.buckets.scan(layout.spans(wanted), 256 if latest < np.inf else 4096):
            yield handles[inside(handles, wanted)]
            if (handles["added_at"] > latest).all():
                return

    def page(self, wanted: Selection, after: int, count: int) -> tuple[Headers, int]:
        if wanted:
            total = len(handles := np.concatenate(list(self.scan(wanted))))
        else:
            handles, total = next(self.buckets.scan([layout.rows_after(after)], count)), self.census().crops
        return handles[first_after(handles["row"], after, count)], total

    def sample(self, count: int) -> Headers:
        each = count if self.census().crops <= count else -(-count // len(self.buckets.all))
        replies = self.buckets.ask_all(lambda b: ("EVAL", scripts.SAMPLE, 1, b.index, each, *_EVERY_ROW))
        return np.sort(to_handles([member for reply in replies for member in reply]), order="row")

    def records(self, headers: Headers) -> dict[int, Record]:
        handles, found = self.buckets.fields(headers["id"].tolist(), "record")
        return {row: Record.model_validate_json(*one) for row, one in zip(handles["row"].tolist(), found, strict=True)}

    def crops(self, headers: Headers) -> dict[int, Stored]:
        handles, found = self.buckets.fields(headers["id"].tolist(), "record", "digest", "image")
        return {
            row: Stored(row, added_at, Record.model_validate_json(record), *rest)
            for (row, added_at), (record, *rest) in zip(handles[["row", "added_at"]].tolist(), found, strict=True)
        }

    def vectors(self, space: Space, headers: Headers) -> Vectors:
        return shortlist.vectors(self.buckets, space, headers)

    def fill(self, space: Space, vectors: Vectors) -> None:
        shared = (1 + space.number % 2, layout.side_of(space), layout.field_of(space))
        each = [(header["row"].tobytes(), codes.tobytes()) for header, codes in zip(*vectors, strict=True)]
        self.buckets.run_on(scripts.FILL, vectors.headers["id"].tolist(), shared, each, "replica")

    def prepare(self, space: Space) -> None:
        """Redis keeps the vector sets."""

    def nearest(self, space: Space, probe: Probe, count: int, wanted: Selection, by: GroupBy | None) -> Vectors:
        return shortlist.nearest(self.buckets, self._size, self._options.graph, space, probe.vector, count, wanted, by)

    def index_in_use(self, space: Space) -> IndexInUse:
        return "redis", "cpu"

    def _scrub(self, patience: float = 0) -> None:
        """The erasure stands either way, and the next turn tries again."""
        self._scrubs = self._options.scrub
        try:
            if self._scrubs:
                scrub(self.buckets, patience)
        except Fault as fault:
            log.warning("%s", fault)
