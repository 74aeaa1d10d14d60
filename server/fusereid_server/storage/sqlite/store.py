"""The store in a folder. Each change is committed to SQLite first, and shown to searches after.

One process holds the folder, and keeps its headers and embeddings in memory. Others may read the crops, fill a space
and change the state meanwhile.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from itertools import batched
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np
from filelock import FileLock

from fusereid.errors import FusereidError
from fusereid.machine.files import sync
from fusereid.model.features import Integers
from fusereid.schemas import Record
from fusereid.search.candidates import Probe
from fusereid_server.faults import Changed, Full
from fusereid_server.storage.crops import HEADER, Batch, Headers, Note, Stored
from fusereid_server.storage.index.catalog import Catalog
from fusereid_server.storage.index.memory import Memory
from fusereid_server.storage.index.shortlist import Indexing
from fusereid_server.storage.selection import GroupBy, Mask, Selection
from fusereid_server.storage.sqlite import tables
from fusereid_server.storage.sqlite.database import Database
from fusereid_server.storage.sqlite.folder import (
    SNAPSHOT,
    STORE,
    hold_reserve,
    locked,
    require_room,
    spending_reserve,
)
from fusereid_server.storage.sqlite.tables import IN_LIST, listed, slot_type, vectors_of
from fusereid_server.storage.state import Space, State
from fusereid_server.storage.store import SMALL_NOTE, Cameras, Census, IndexInUse, Vectors

PURGE_SECONDS = 5.0
_SLOTS_AT_ONCE = 2048
_MOST_VALUES = 512


class SqliteStore:
    def __init__(self, folder: Path, holding: Indexing | None = None, create: bool = False) -> None:
        self.folder, self.name = folder, str(folder)
        self._changing = FileLock(folder / "changing", mode=0o600)
        """Held to make or drop a space, which takes many transactions."""
        self._waiting = deque[tuple[Batch, Future[bool]]]()
        if (folder / "incoming.sqlite").exists():
            raise FusereidError(f"{folder} holds a copy that fusereid 0.5 left unfinished; remove it and migrate again")
        if create:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not (folder / STORE).exists():  # Closing any descriptor of it would drop this process's locks.
                (folder / STORE).touch(0o600)
                sync(folder.resolve().parent)
        path = tables.require_store(folder)
        with ExitStack() as stack:
            if holding:
                stack.enter_context(locked(folder))
            self.database = stack.enter_context(closing(spending_reserve(folder, Database, path)))
            if create and not self.database.select("SELECT name FROM sqlite_master"):
                tables.create(self.database)
            elif tables.format_of(self.database) < tables.FORMAT_VERSION:
                with ExitStack() if holding else locked(folder, "must be upgraded, and "):
                    tables.upgrade(self.database)
            # The last process may have been killed between an erasure and its purge.
            self._log_holds_erased = bool(holding) and not self._empty_log()
            self._memory = Memory(self._read_catalog(), folder / SNAPSHOT, holding) if holding else None
            self._resources = stack.pop_all()

    @property
    def memory(self) -> Memory:
        assert self._memory is not None, "this process does not hold the folder"
        return self._memory

    def close(self) -> None:
        self._resources.close()

    def keep_up(self) -> None:
        self.purge(patience=0)
        with self.database.write_lock:
            hold_reserve(self.folder)
        self.memory.keep_up(self._spaces)

    def state(self) -> State | None:
        with self.database.reading() as connection:
            return tables.read_state(connection)

    def change(self, state: State) -> None:
        with self._changing:
            with self.database.reading() as connection:
                _require_version(connection, state.version - 1)
            for space in set(state.spaces) - set(self._spaces()):
                self._make_room(space)
            with self.database.writing() as connection:
                tables.write_state(connection, state)

    def sweep(self) -> None:
        with self._changing:
            with self.database.reading() as connection:
                sizes = {table: tables.slot_count(connection, table) for table in tables.all_vectors(connection)}
            for table in sizes.keys() - set(map(vectors_of, self._spaces())):
                for start in _in_turns(sizes[table]):
                    with self.database.writing() as connection:
                        tables.zero(connection, table, np.arange(start, start + _SLOTS_AT_ONCE))
                with self.database.writing(zeroing=False) as connection:
                    connection.execute(f"DROP TABLE {table}")

    def notes(self, kind: str, keys: Sequence[bytes] | None = None) -> Iterator[Note]:
        select = "SELECT key, value FROM notes WHERE kind = ? AND key"
        if keys is not None:
            yield from self._select_in(select, keys, kind)
            return
        last = b""
        while found := self.database.select(f"{select} > ? ORDER BY key LIMIT {_SLOTS_AT_ONCE}", kind, last):
            yield from found
            last = found[-1][0]

    def note(self, kind: str, notes: Sequence[Note]) -> None:
        if size := sum(len(value) for _, value in notes if len(value) > SMALL_NOTE):
            require_room(self.folder, size, self._reusable_bytes)
        with self.database.writing() as connection:
            tables.write_notes(connection, kind, notes)

    def forget(self, kind: str, keys: Sequence[bytes] | None = None) -> None:
        def delete(some: list[bytes]) -> None:
            with self.database.writing() as connection:
                connection.executemany("DELETE FROM notes WHERE kind = ? AND key = ?", [(kind, key) for key in some])
                self._log_holds_erased = True

        keys = [key for key, _ in self.notes(kind)] if keys is None else keys
        for start in range(0, len(keys), _SLOTS_AT_ONCE):
            self._spending_reserve(delete, list(keys[start : start + _SLOTS_AT_ONCE]))

    def add(self, batch: Batch) -> bool:
        """Whoever gets the lock commits for all who wait, so that they share one sync of the disk."""
        self._waiting.append((batch, added := Future[bool]()))
        with self.database.write_lock:
            if not added.done():
                group = [self._waiting.popleft() for _ in range(len(self._waiting))]
                try:
                    self._commit(group)
                except Exception as error:
                    for _, each in group:
                        if not each.done():
                            each.set_exception(error)
        return added.result()

    def relabel(self, headers: Headers, crops: Sequence[Stored]) -> Mask:
        with self.database.write_lock:
            catalog = self._catalog()
            kept: Mask = catalog.headers(headers["slot"]) == headers
            if kept.any():
                crops = [crop for crop, same in zip(crops, kept, strict=True) if same]
                with self.database.writing() as connection:
                    labelled = tables.write_crops(connection, headers["slot"][kept], crops)
                with catalog.lock:
                    catalog.put(headers["slot"][kept], labelled)
            return kept

    def remove(self, headers: Headers) -> int:
        try:
            return self._spending_reserve(self._remove, headers)
        except Full:
            if len(headers) < 2 or not self._empty_log():
                raise
            return sum(map(self.remove, np.array_split(headers, 2)))

    def purge(self, patience: float | None = None) -> bool:
        deadline = time.monotonic() + (PURGE_SECONDS if patience is None else patience)
        while self._log_holds_erased:
            with self.database.write_lock:
                self._log_holds_erased = self._log_holds_erased and not self._empty_log()
                if not self._log_holds_erased:
                    hold_reserve(self.folder)
                    break
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True

    def settle(self, abort: bool = False) -> None:
        """A transaction is never half done."""

    def census(self) -> Census:
        catalog = self._catalog()
        return Census(catalog.count, catalog.changes)

    def cameras(self) -> Cameras:
        (headers,) = self.scan()
        return Cameras.of(headers, np.ones(len(headers), int), headers["captured_at"], headers["captured_at"])

    def find(self, id_hashes: Sequence[bytes]) -> Headers:
        found = np.array(list(self._select_in("SELECT slot, row FROM crops WHERE id_hash", id_hashes)), np.int64)
        return self._catalog().still(*found.reshape(-1, 2).T)

    def scan(self, wanted: Selection = ()) -> Iterator[Headers]:
        yield self._catalog().scan(wanted)

    def page(self, wanted: Selection, after: int, count: int) -> tuple[Headers, int]:
        return self._catalog().page(wanted, after, count)

    def sample(self, count: int) -> Headers:
        return self._catalog().sample(count)

    def records(self, headers: Headers) -> dict[int, Record]:
        found = self.database.select(f"SELECT row, record FROM crops WHERE row {IN_LIST}", listed(headers["row"]))
        return {row: Record.model_validate_json(record) for row, record in found}

    def crops(self, headers: Headers) -> dict[int, Stored]:
        added_at = dict(headers[["row", "added_at"]].tolist())
        select = f"SELECT row, record, digest, image FROM crops WHERE row {IN_LIST}"
        return {
            row: Stored(row, added_at[row], Record.model_validate_json(record), digest, image)
            for row, record, digest, image in self.database.select(select, listed(headers["row"]))
        }

    def vectors(self, space: Space, headers: Headers) -> Vectors:
        headers = headers[headers["slot"].argsort()]
        select = f"SELECT value FROM {vectors_of(space)} WHERE slot {IN_LIST} ORDER BY slot"
        found = _joined(self.database.select(select, listed(headers["slot"])), slot_type(space.width))
        # A slot may be past the table's end, empty, or another crop's by now.
        if (there := found["row"] == headers["row"][: len(found)]).sum() == len(headers):
            return Vectors(headers, found["codes"])
        if space not in self._spaces():
            raise Changed
        return Vectors(headers[: len(found)][there], found["codes"][there])

    def fill(self, space: Space, vectors: Vectors) -> None:
        headers, codes = vectors
        require_room(self.folder, codes.size, self._reusable_bytes)
        with self.database.writing() as connection:
            if space not in self._spaces():
                raise Changed
            rows = connection.execute(f"SELECT row FROM crops WHERE row {IN_LIST}", [listed(headers["row"])])
            if (there := np.isin(headers["row"], rows.fetchall())).any():
                tables.write_vectors(connection, space, headers["slot"][there], headers["row"][there], codes[there])

    def prepare(self, space: Space) -> None:
        self.memory.load(space, self._read_slots(vectors_of(space), slot_type(space.dimensions)))

    def nearest(self, space: Space, probe: Probe, count: int, wanted: Selection, by: GroupBy | None) -> Vectors:
        return self.vectors(space, self.memory[space].nearest(probe, count, wanted, by))

    def index_in_use(self, space: Space) -> IndexInUse:
        index = self.memory[space].index
        return ("exact", "cpu") if index is None else (index.kind, index.device)

    def _make_room(self, space: Space) -> None:
        self.sweep()  # An attempt that failed may have left a table of this name.
        with self.database.reading() as connection:
            size = tables.slot_count(connection)
        if size:
            require_room(self.folder, size * space.width - self._reusable_bytes() // 2, self._reusable_bytes)
        for start in _in_turns(size + 1):
            with self.database.writing() as connection:
                tables.extend(connection, space, min(start + _SLOTS_AT_ONCE, size))

    def _commit(self, group: list[tuple[Batch, Future[bool]]]) -> None:
        catalog, accepted = self._catalog(), []
        size = sum(len(crop.image) for batch, _ in group for crop in batch.crops)
        require_room(self.folder, size, self._reusable_bytes)
        free = catalog.free_slots(sum(len(batch.crops) for batch, _ in group))
        with self.database.writing() as connection:
            for batch, added in group:
                try:
                    _require_version(connection, batch.version)
                except Changed as error:
                    added.set_exception(error)
                    continue
                if (headers := tables.insert(connection, free[: len(batch.crops)], batch)) is None:
                    added.set_result(False)
                    continue
                accepted.append((free[: len(headers)], headers, batch, added))
                free = free[len(headers) :]
        for slots, headers, batch, added in accepted:
            self.memory.show(slots, headers, batch.vectors)
            added.set_result(True)

    def _remove(self, headers: Headers) -> int:
        with self.database.write_lock:
            headers = headers[self.memory.catalog.hold(headers["slot"], headers["row"])]
            if count := len(headers):
                with self.database.writing() as connection:
                    for table in ("headers", *tables.all_vectors(connection)):
                        tables.zero(connection, table, headers["slot"])
                    connection.execute(f"DELETE FROM crops WHERE row {IN_LIST}", [listed(headers["row"])])
                self._log_holds_erased = True
                self.memory.hide(headers["slot"])
            return count

    def _spaces(self) -> list[Space]:
        return state.spaces if (state := self.state()) else []

    def _catalog(self) -> Catalog:
        return self._memory.catalog if self._memory else self._read_catalog()

    def _read_catalog(self) -> Catalog:
        with self.database.reading() as connection:
            catalog = Catalog(tables.slot_count(connection))
        for slots, headers in self._read_slots("headers", np.dtype(HEADER)):
            catalog.put(slots, headers)
        return catalog

    def _read_slots(self, table: str, kind: np.dtype[Any]) -> Iterator[tuple[Integers, Headers]]:
        """The start of every slot's value, in many short reads, since a long one would hold an erasure up."""
        select = f"SELECT substr(value, 1, {kind.itemsize}) FROM {table} WHERE slot >= ? ORDER BY slot LIMIT ?"
        start = 0
        while len(found := _joined(self.database.select(select, start, _SLOTS_AT_ONCE), kind)):
            yield np.arange(start, start := start + len(found)), found

    def _select_in(self, select: str, values: Sequence[bytes], *before: object) -> Iterator[Any]:
        for some in batched(values, _MOST_VALUES, strict=False):
            yield from self.database.select(f"{select} IN ({','.join('?' * len(some))})", *before, *some)

    def _empty_log(self) -> bool:
        return self._spending_reserve(self.database.empty_log)

    def _spending_reserve[Result](self, work: Callable[..., Result], *arguments: object) -> Result:
        with self.database.write_lock:  # Or an upload could take the reserve back first.
            return spending_reserve(self.folder, work, *arguments)

    def _reusable_bytes(self) -> int:
        select = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        return int(self.database.select(select)[0][0])


def _in_turns(size: int) -> Iterator[int]:
    """The first slot of each transaction. In the pause between two, a server can empty the log for an erasure."""
    for start in range(0, size, _SLOTS_AT_ONCE):
        time.sleep(0.02 if start else 0)
        yield start


def _require_version(connection: Connection, version: int) -> None:
    if version != (state.version if (state := tables.read_state(connection)) else -1):
        raise Changed


def _joined(found: list[tuple[bytes]], kind: np.dtype[Any]) -> Headers:
    return np.frombuffer(b"".join([value for (value,) in found]), kind)
