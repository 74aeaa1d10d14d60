"""Running commands on a gallery's buckets. Every call fails unless each bucket that it touches is there."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fusereid.errors import FusereidError
from fusereid_server.faults import Changed, Unavailable
from fusereid_server.storage.crops import Headers
from fusereid_server.storage.redis import layout, scripts
from fusereid_server.storage.redis.layout import FIRST, FORMAT_VERSION, Bucket, Span, to_handles
from fusereid_server.storage.redis.nodes import Command, Nodes, Safety
from fusereid_server.storage.state import Space, State
from fusereid_server.storage.store import MARKS

SCAN = 4096
_VERSION_FIELDS = ("open", "side1", "side2")


class Buckets:
    def __init__(self, nodes: Nodes, count: int) -> None:
        """`count` is for a gallery that is yet to be made."""
        self.nodes, self.all = nodes, layout.buckets(count)
        self._spread: int | None = None

    def state(self) -> State | None:
        """The first bucket has it. Whoever reads a new one tells the others, so a change outlives its process."""
        fields = ("HMGET", FIRST.state, "format", "buckets", "state", "space", "open")
        version, count, stored, space, under = self.nodes.run({FIRST.state: [fields]})[FIRST.state][0]
        if version is None:
            return None
        if int(version) > FORMAT_VERSION:
            raise FusereidError(
                f"the gallery {self.nodes.name} has format {int(version)}, and this release reads {FORMAT_VERSION}; "
                "upgrade fusereid"
            )
        self.all = layout.buckets(int(count))
        if stored is None:
            if space is None:
                return None
            self._decide(_from_format_1(Space.model_validate_json(space), under))
            return self.state()
        state = State.model_validate_json(stored)
        if state.version != self._spread:
            arguments = (state.version, *layout.sides(state))
            self.run({b: [self.script(scripts.SPREAD, b, [], *arguments)] for b in self.all}, "replica or disk")
            self._spread = state.version
        return state

    def change(self, state: State) -> None:
        if not state.version:
            self._create()
        if not self._decide(state):
            raise Changed
        self.state()

    def run(
        self, commands: dict[Bucket, list[Command]], safety: Safety | None = None, space: Space | None = None
    ) -> dict[Bucket, list[Any]]:
        """With a `space`, the buckets must also still have that."""

        def checked(bucket: Bucket) -> list[Command]:
            check = ("EVAL", scripts.CHECK, 1, bucket.state) if safety else ("HMGET", bucket.state, *_VERSION_FIELDS)
            return [*commands[bucket], check]

        replies = self.nodes.run({bucket.state: checked(bucket) for bucket in commands}, safety)
        for *_, (version, *sides) in replies.values():
            if version is None:
                raise Unavailable("a shard has lost its data; restore it")
            if space and layout.side_of(space).encode() not in sides:
                raise Changed
        return {bucket: replies[bucket.state][:-1] for bucket in commands}

    def ask_all(self, command: Callable[[Bucket], Command], space: Space | None = None) -> list[Any]:
        return [reply for (reply,) in self.run({b: [command(b)] for b in self.all}, space=space).values()]

    def ask_first(self, *command: object, safety: Safety | None = None) -> Any:
        return self.run({FIRST: [command]}, safety)[FIRST][0]

    def script(self, source: str, bucket: Bucket, ids: Sequence[bytes], *arguments: object) -> Command:
        keys = [bucket.state, bucket.index, bucket.staged, bucket.notes(MARKS), bucket.vectors(0), bucket.vectors(1)]
        return "EVAL", source, len(keys) + len(ids), *keys, *map(bucket.crop, ids), *arguments

    def by_bucket(self, ids: Sequence[bytes]) -> dict[Bucket, list[int]]:
        positions: dict[Bucket, list[int]] = {}
        for position, id_hash in enumerate(ids):
            positions.setdefault(self.all[int.from_bytes(id_hash[:4]) % len(self.all)], []).append(position)
        return positions

    def run_on(
        self,
        source: str,
        ids: Sequence[bytes],
        shared: Sequence[object],
        each: Sequence[Sequence[object]],
        safety: Safety,
    ) -> list[bool]:
        """Run a writing script on these crops, with the `shared` arguments and then those of `each`."""
        positions = self.by_bucket(ids)
        commands = {
            bucket: [self.script(source, bucket, [ids[i] for i in at], *shared, *(x for i in at for x in each[i]))]
            for bucket, at in positions.items()
        }
        # The first bucket has the counter of rows, which must be as safe as the crops that it numbered.
        replies = self.run(commands | {FIRST: []}, safety)
        if any(replies[bucket][0] is None for bucket in positions):
            raise Changed
        done = {i: one for bucket, at in positions.items() for i, one in zip(at, replies[bucket][0], strict=True)}
        return [bool(done[position]) for position in range(len(ids))]

    def fields(self, ids: Sequence[bytes], *names: str, space: Space | None = None) -> tuple[Headers, list[Any]]:
        """The handles of the crops that are shown and have these fields, in the order given, and the fields."""
        positions = self.by_bucket(ids)
        commands: dict[Bucket, list[Command]] = {
            bucket: [("HMGET", bucket.crop(ids[i]), "batch", "handle", *names) for i in at]
            for bucket, at in positions.items()
        }
        found: list[Any] = sorted(
            (position, *values)
            for bucket, replies in self.run(commands, space=space).items()
            for position, (batch, *values) in zip(positions[bucket], replies, strict=True)
            if batch is None and None not in values
        )
        return to_handles([each[1] for each in found]), [each[2:] for each in found]

    def scan(self, spans: list[Span], at_once: int = SCAN) -> Iterator[Headers]:
        """The handles in these spans, a batch from every bucket at a time. Erasing meanwhile does no harm."""
        left = dict.fromkeys(self.all, spans)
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

    def count(self, spans: list[Span]) -> int:
        ends = [end for span in spans for end in span]
        return sum(self.ask_all(lambda bucket: ("EVAL", scripts.COUNT, 1, bucket.index, *ends)))

    def _create(self) -> None:
        """Several servers may do this at once. The first bucket is written last, and says that all are there."""
        held = self.nodes.run({bucket.state: [("EXISTS", bucket.index)] for bucket in self.all})
        if any(count for (count,) in held.values()) and self.state() is None:
            raise FusereidError(f"{self.nodes.name} has lost part of its gallery; restore the missing shard")
        fields = ("open", "", "format", FORMAT_VERSION, "buckets", len(self.all))
        for some in (self.all, [FIRST]) if self.state() is None else ():
            self.nodes.run({b.state: [("EVAL", scripts.CREATE, 1, b.state, *fields)] for b in some}, "replica or disk")

    def _decide(self, state: State) -> bool:
        command = ("EVAL", scripts.CHANGE, 1, FIRST.state, state.version, state.model_dump_json(), FORMAT_VERSION)
        return bool(self.ask_first(*command, safety="replica or disk"))


def _from_format_1(space: Space, open_under: bytes) -> State:
    """One that was frozen for the end of a change of model has vectors of both, so neither is kept."""
    if open_under == b"frozen":
        space = space.model_copy(update={"fingerprint": "(two models)"})
    return State(answering=space, whole=open_under != b"incoming", upgraded=False)
