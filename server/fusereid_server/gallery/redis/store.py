"""Reading and writing the buckets. Every call fails unless each bucket that it touches is there, and open."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from fusereid.errors import FusereidError
from fusereid.model.features import Codes
from fusereid.schemas import Filter, Record
from fusereid_server.gallery.crops import Packed, Stored
from fusereid_server.gallery.entries import HEADER, Entries, Space
from fusereid_server.gallery.redis import layout, scripts
from fusereid_server.gallery.redis.layout import FIRST, FORMAT_VERSION, HANDLE, Bucket, Handles, Span, to_handles
from fusereid_server.gallery.redis.nodes import Command, Nodes, Safety, unavailable
from fusereid_server.gallery.selection import inside

BUCKETS = 16
"""In a new gallery, unless its URL says otherwise. It can use this many shards, and a query asks each."""
INCOMING, FROZEN = "incoming", "frozen"
"""What a bucket is open under in place of a model's fingerprint, during `migrate` and at the end of `reembed`."""
SCAN = 4096


class Store:
    def __init__(self, url: str) -> None:
        url, count = _take_bucket_count(url)
        self.nodes = Nodes(url)
        try:
            self.state = self._states([FIRST])[FIRST]
            if int(self.state.get("format", FORMAT_VERSION)) != FORMAT_VERSION:
                raise FusereidError(
                    f"the gallery {self.nodes.name} has format {self.state['format']}, "
                    f"and this release reads {FORMAT_VERSION}; upgrade fusereid"
                )
        except BaseException:
            self.close()
            raise
        self.buckets = layout.buckets(int(self.state.get("buckets", count)))
        self.open_under = self.state.get("open", "")

    def close(self) -> None:
        self.nodes.close()

    @property
    def space(self) -> Space:
        if not self.state:
            raise FusereidError(f"{self.nodes.name} holds no gallery")
        return Space(**json.loads(self.state["space"]))

    def create(self, space: Space, open_under: str) -> None:
        """Several servers may do this at once. The first bucket is written last, and says that all are there."""
        if self.holds_crops():
            if not self._states([FIRST])[FIRST]:
                raise FusereidError(f"{self.nodes.name} has lost part of its gallery; restore the missing shard")
        else:
            fields = {"space": dump(space), "open": open_under, "format": FORMAT_VERSION, "buckets": len(self.buckets)}
            pairs = [word for pair in fields.items() for word in pair]
            for some in (self.buckets, [FIRST]):
                self.nodes.run(
                    {b.state: [("EVAL", scripts.CREATE, 1, b.state, *pairs)] for b in some}, "replica or disk"
                )
        self.state = self._states([FIRST])[FIRST]
        self.buckets, self.open_under = layout.buckets(int(self.state["buckets"])), self.state["open"]

    def holds_crops(self) -> bool:
        """Whatever state the buckets are in."""
        counts = self.nodes.run({bucket.state: [("VCARD", bucket.vectors)] for bucket in self.buckets})
        return any(count for (count,) in counts.values())

    def states(self) -> dict[Bucket, dict[str, str]]:
        states = self._states([*self.buckets, FIRST])
        if not all(states.values()):
            raise _closed(None)
        return states

    def reopen(self, under: str, **fields: object) -> None:
        """Servers of any other model are refused from now on."""
        self.states()
        pairs = [word for pair in (fields | {"open": under}).items() for word in pair]
        for some in (self.buckets, [FIRST]):
            self.nodes.run({b.state: [("HSET", b.state, *pairs)] for b in some}, "replica or disk")
        self.open_under, self.state = under, self._states([FIRST])[FIRST]

    def run(self, commands: dict[Bucket, list[Command]], safety: Safety | None = None) -> dict[Bucket, list[Any]]:
        def checked(bucket: Bucket) -> list[Command]:
            check = ("EVAL", scripts.CHECK, 1, bucket.state) if safety else ("HGET", bucket.state, "open")
            return [*commands[bucket], check]

        replies = self.nodes.run({bucket.state: checked(bucket) for bucket in commands}, safety)
        for *_, under in replies.values():
            if under != self.open_under.encode():
                raise _closed(under)
        return {bucket: replies[bucket.state][:-1] for bucket in commands}

    def ask_all(self, command: Callable[[Bucket], Command]) -> list[Any]:
        return [reply for (reply,) in self.run({bucket: [command(bucket)] for bucket in self.buckets}).values()]

    def script(self, source: str, bucket: Bucket, ids: Sequence[bytes], *arguments: object) -> Command:
        keys = [bucket.state, bucket.vectors, bucket.index, bucket.staged, bucket.next_vectors, *map(bucket.crop, ids)]
        return "EVAL", source, len(keys), *keys, self.open_under, *arguments

    def bucket_of(self, id_hash: bytes) -> Bucket:
        return self.buckets[int.from_bytes(id_hash[:4]) % len(self.buckets)]

    def by_bucket(self, ids: Sequence[bytes]) -> dict[Bucket, list[int]]:
        positions: dict[Bucket, list[int]] = {}
        for position, id_hash in enumerate(ids):
            positions.setdefault(self.bucket_of(id_hash), []).append(position)
        return positions

    def run_on(
        self,
        source: str,
        ids: Sequence[bytes],
        common: Sequence[object],
        each: Sequence[Sequence[object]],
        safety: Safety,
    ) -> list[Any]:
        """Run a writing script on the buckets of these crops, with the `common` arguments and then those of `each`."""
        commands = {
            bucket: [
                self.script(source, bucket, [ids[i] for i in at], *common, *(word for i in at for word in each[i]))
            ]
            for bucket, at in self.by_bucket(ids).items()
        }
        # The first bucket has the counter of rows, which must be as safe as the crops that it numbered.
        replies = self.run(commands | {FIRST: []}, safety)
        return [replies[bucket][0] for bucket in commands]

    def fields(self, ids: Sequence[bytes], *names: str) -> list[list[Any]]:
        """For each crop that is shown: its position, its handle and these fields."""
        positions = self.by_bucket(ids)
        commands: dict[Bucket, list[Command]] = {
            bucket: [("HMGET", bucket.crop(ids[i]), "batch", "handle", *names) for i in at]
            for bucket, at in positions.items()
        }
        return sorted(
            [position, *values]
            for bucket, replies in self.run(commands).items()
            for position, (batch, *values) in zip(positions[bucket], replies, strict=True)
            if values[0] is not None and batch is None
        )

    def crops(self, ids: Sequence[bytes], *more: str) -> tuple[list[Stored], list[list[Any]]]:
        """Those that are shown, and for each its handle and `more` fields."""
        found = self.fields(ids, "record", "digest", "image", *more)
        rows = to_handles([each[1] for each in found])["row"].tolist()
        crops = [Stored(row, Record.model_validate_json(f[2]), *f[3:5]) for row, f in zip(rows, found, strict=True)]
        return crops, [[each[1], *each[5:]] for each in found]

    def read(self, headers: Handles) -> Packed:
        crops, found = self.crops(headers["id"].tolist(), features_field(self.space))
        return Packed(crops, *unpack_features(self.space, found))

    def scan(self, spans: list[Span], at_once: int = SCAN) -> Iterator[Handles]:
        """The handles in these spans, a batch from every bucket at a time. Erasing meanwhile does no harm."""
        left = dict.fromkeys(self.buckets, spans)
        while left:
            commands: dict[Bucket, list[Command]] = {
                bucket: [("EVAL", scripts.SCAN, 1, bucket.index, at_once, *(end for span in each for end in span))]
                for bucket, each in left.items()
            }
            found = []
            for bucket, ((members, finished),) in self.run(commands).items():
                found += members
                if rest := left.pop(bucket)[finished:]:
                    left[bucket] = [(b"(" + members[-1], rest[0][1]), *rest[1:]]
            yield to_handles(found)

    def matching(self, wanted: Filter, at_once: int = SCAN) -> Iterator[Handles]:
        """The handles inside a filter, in batches."""
        return (handles[inside(handles, wanted)] for handles in self.scan(layout.spans(wanted), at_once))

    def headers(self) -> Handles:
        handles = np.concatenate(list(self.scan([layout.rows_after(0)])))
        ordered: Handles = handles[handles["row"].argsort()]
        return ordered

    def remove(self, headers: Handles) -> int:
        """With nothing to remove, this still waits until earlier removals are safe."""
        if not len(headers):
            self.run({bucket: [] for bucket in self.buckets}, "replica or disk")
            return 0
        rows = [[row.tobytes()] for row in headers["row"]]
        return sum(self.run_on(scripts.REMOVE, headers["id"].tolist(), [], rows, "replica or disk"))

    def _states(self, buckets: list[Bucket]) -> dict[Bucket, dict[str, str]]:
        replies = self.nodes.run({bucket.state: [("HGETALL", bucket.state)] for bucket in buckets})
        words = {bucket: [word.decode() for word in replies[bucket.state][0]] for bucket in buckets}
        return {bucket: dict(zip(each[::2], each[1::2], strict=True)) for bucket, each in words.items()}


def dump(space: Space) -> str:
    return json.dumps(asdict(space))


def features_field(space: Space) -> str:
    return f"features:{space.fingerprint}"


def unpack_features(space: Space, found: Sequence[Sequence[bytes]]) -> tuple[Entries, Codes]:
    """From each crop's handle and its features: the embedding's codes, then the parts'."""
    width, header = space.dimensions, np.dtype(HEADER).itemsize
    entries = np.frombuffer(b"".join([each[0][:header] + each[1][:width] for each in found]), space.entry_type)
    parts = np.frombuffer(b"".join([each[1][width:] for each in found]), np.int8)
    return entries, parts.reshape(-1, space.parts, space.part_dimensions)


def pack_features(entry: np.void, parts: Codes) -> tuple[bytes, bytes]:
    """As a crop keeps them, and the embedding as a vector set takes it."""
    return entry["embedding"].tobytes() + parts.tobytes(), entry["embedding"].astype("<f4").tobytes()


def naming(entry: np.void, id_hash: bytes) -> tuple[bytes, bytes, str]:
    """A crop's handle, its index members and its attributes."""
    (handle,) = np.frombuffer(entry.tobytes()[: np.dtype(HEADER).itemsize] + id_hash, HANDLE)
    return handle.tobytes(), layout.members(handle), layout.attributes(handle)


def require_open(store: Store) -> None:
    if store.open_under in (INCOMING, FROZEN):
        raise _closed(store.open_under.encode())


def _closed(under: bytes | None) -> FusereidError:
    causes = {
        None: "a shard has lost its data; restore it",
        INCOMING.encode(): "it is half copied; `fusereid migrate` must finish",
        FROZEN.encode(): "it is changing models; `fusereid reembed` must finish",
    }
    return unavailable(causes.get(under, "it has been re-embedded; restart this server with the new --model"))


def _take_bucket_count(url: str) -> tuple[str, int]:
    address, _, query = url.partition("?")
    options = query.split("&")
    counts = [option.removeprefix("buckets=") for option in options if option.startswith("buckets=")] or [str(BUCKETS)]
    if not (counts[0].isdecimal() and 1 <= int(counts[0]) <= 1024):
        raise FusereidError("buckets in the gallery's URL must be a number from 1 to 1024")
    return f"{address}?{'&'.join(option for option in options if not option.startswith('buckets='))}", int(counts[0])
