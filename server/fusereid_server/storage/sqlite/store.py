"""The store in a folder. Each change is committed to SQLite first, and shown to searches after.

One process holds the folder, and keeps its headers and embeddings in memory. Others may read the crops, fill a space
and change the state meanwhile.
"""

import logging
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np

from fusereid.errors import FusereidError
from fusereid.machine.files import sync
from fusereid.model.features import Codes, Floats, Integers
from fusereid.schemas import GroupBy, Record
from fusereid.search.site import spread_over
from fusereid_server.faults import Changed, Full
from fusereid_server.storage.crops import HEADER, Batch, Headers, Note, Stored
from fusereid_server.storage.index.catalog import Catalog, still
from fusereid_server.storage.index.shortlist import Indexing, Shortlister
from fusereid_server.storage.selection import Mask, Selection, first_after
from fusereid_server.storage.sqlite import tables
from fusereid_server.storage.sqlite.database import Database
from fusereid_server.storage.sqlite.folder import SNAPSHOT, STORE, hold_reserve, locked, require_room, spending_reserve
from fusereid_server.storage.sqlite.tables import IN_LIST, listed, slot_type, vectors_of
from fusereid_server.storage.state import Space, State
from fusereid_server.storage.store import Cameras, Census, IndexInUse, Vectors

log = logging.getLogger(__name__)
PURGE_SECONDS = 5.0
_SLOTS_AT_ONCE = 2048
_MOST_VALUES = 512


class SqliteStore:
    def __init__(self, folder: Path, holding: Indexing | None = None, create: bool = False) -> None:
        self.folder, self.name, self._indexing = folder, str(folder), holding
        self._waiting = deque[tuple[Batch, Future[bool]]]()
        self.shortlisters: dict[Space, Shortlister] = {}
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
                with ExitStack() if holding else locked(folder):
                    tables.upgrade(self.database)
            # The last process may have been killed between an erasure and its purge.
            self._log_holds_erased = bool(holding) and not self._empty_log()
            self._held = self._read_catalog() if holding else None
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def keep_up(self) -> None:
        self.purge(patience=0)
        with self.database.write_lock:
            spaces = self._spaces()
            hold_reserve(self.folder)
            self.shortlisters = {space: each for space, each in self.shortlisters.items() if space in spaces}
        for newest in list(self.shortlisters.values())[-1:]:
            if newest.needs_rebuild():
                started = time.monotonic()
                newest.rebuild()
                seconds = round(time.monotonic() - started, 1)
                log.info("index rebuilt", extra={"crops": newest.catalog.count, "seconds": seconds})

    def state(self) -> State | None:
        with self.database.reading() as connection:
            return tables.read_state(connection)

    def change(self, state: State) -> None:
        for space in set(state.spaces) - set(self._spaces()):
            self._make_room(space)
        with self.database.writing() as connection:
            _require_version(connection, state.version - 1)
            tables.write_state(connection, state)

    def sweep(self) -> None:
        """A little at a time, so that other writers get their turns and the log stays small."""
        with self.database.reading() as connection:
            sizes = {table: tables.slot_count(connection, table) for table in tables.all_vectors(connection)}
        for table in sizes.keys() - set(map(vectors_of, self._spaces())):
            for start in range(0, sizes[table], _SLOTS_AT_ONCE):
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
        with self.database.writing() as connection:
            tables.write_notes(connection, kind, notes)

    def forget(self, kind: str, keys: Sequence[bytes] | None = None) -> None:
        def delete(some: list[bytes]) -> None:
            with self.database.writing() as connection:
                connection.executemany("DELETE FROM notes WHERE kind = ? AND key = ?", [(kind, key) for key in some])
                self._log_holds_erased = True

        keys = [key for key, _ in self.notes(kind)] if keys is None else keys
        for start in range(0, len(keys), _SLOTS_AT_ONCE):
            spending_reserve(self.folder, delete, list(keys[start : start + _SLOTS_AT_ONCE]))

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
            kept: Mask = self._catalog().headers(headers["slot"]) == headers
            if kept.any():
                crops = [crop for crop, same in zip(crops, kept, strict=True) if same]
                with self.database.writing() as connection:
                    labelled = tables.write_crops(connection, headers["slot"][kept], crops)
                with self._catalog().lock:
                    self._catalog().put(headers["slot"][kept], labelled)
            return kept

    def remove(self, headers: Headers) -> int:
        try:
            return spending_reserve(self.folder, self._remove, headers)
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
            time.sleep(0.2)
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
        slots, rows = found.reshape(-1, 2).T
        catalog = self._catalog()
        shown = slots < catalog.size
        return still(catalog.headers(slots[shown]), rows[shown])

    def scan(self, wanted: Selection = ()) -> Iterator[Headers]:
        with (catalog := self._catalog()).lock:
            headers = catalog.headers(catalog.slots(wanted))
        yield headers

    def page(self, wanted: Selection, after: int, count: int) -> tuple[Headers, int]:
        with (catalog := self._catalog()).lock:
            slots = catalog.slots(wanted)
            return catalog.headers(slots[first_after(catalog["row"][slots], after, count)]), len(slots)

    def sample(self, count: int) -> Headers:
        with (catalog := self._catalog()).lock:
            slots = catalog.slots()
            return catalog.headers(slots[spread_over(len(slots), count)])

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
        assert self._indexing is not None
        catalog = self._catalog()
        with self.database.write_lock:
            shortlister = Shortlister(catalog, space, self.folder / SNAPSHOT, self._indexing)
            self.shortlisters = self.shortlisters | {space: shortlister}
        kind = slot_type(space.dimensions)
        for start in range(0, catalog.size, _SLOTS_AT_ONCE):
            found = self._read_slots(f"SELECT substr(value, 1, {kind.itemsize}) FROM {vectors_of(space)}", start, kind)
            with catalog.lock:  # A slot that has changed since it was read was put in by whoever changed it.
                rows = catalog["row"][start : start + len(found)]
                same = np.flatnonzero(found["row"][: len(rows)] == rows)
                shortlister.put(start + same, found["codes"][same])
        shortlister.start()

    def nearest(self, space: Space, probe: Floats, count: int, wanted: Selection, by: GroupBy | None) -> Vectors:
        return self.vectors(space, self._shortlister(space).nearest(probe, count, wanted, by))

    def index_in_use(self, space: Space) -> IndexInUse:
        index = self._shortlister(space).index
        return ("exact", "cpu") if index is None else (index.kind, index.device)

    def _make_room(self, space: Space) -> None:
        self.sweep()  # An attempt that failed may have left a table of this name.
        with self.database.reading() as connection:
            size = tables.slot_count(connection)
        if size:
            require_room(self.folder, size * space.width - self._reusable_bytes() // 2, self._reusable_bytes)
        for end in range(0, size + _SLOTS_AT_ONCE, _SLOTS_AT_ONCE):
            with self.database.writing() as connection:
                tables.extend(connection, space, min(end, size))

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
            self._show(slots, headers, dict(batch.vectors))
            added.set_result(True)

    def _remove(self, headers: Headers) -> int:
        with self.database.write_lock:
            headers = headers[self._catalog()["row"][headers["slot"]] == headers["row"]]
            if count := len(headers):
                with self.database.writing() as connection:
                    for table in ("headers", *tables.all_vectors(connection)):
                        tables.zero(connection, table, headers["slot"])
                    connection.execute(f"DELETE FROM crops WHERE row {IN_LIST}", [listed(headers["row"])])
                self._log_holds_erased = True
                empty = {space: np.zeros((count, space.dimensions), np.int8) for space in self.shortlisters}
                self._show(headers["slot"], np.zeros(count, HEADER), empty)
            return count

    def _show(self, slots: Integers, headers: Headers, vectors: dict[Space, Codes]) -> None:
        """A space that is not written any more must not be searched either."""
        self.shortlisters = {space: each for space, each in self.shortlisters.items() if space in vectors}
        with self._catalog().lock:
            self._catalog().put(slots, headers)
            for space, shortlister in self.shortlisters.items():
                shortlister.put(slots, vectors[space])

    def _shortlister(self, space: Space) -> Shortlister:
        if (shortlister := self.shortlisters.get(space)) is None:
            raise Changed
        return shortlister

    def _spaces(self) -> list[Space]:
        return state.spaces if (state := self.state()) else []

    def _catalog(self) -> Catalog:
        return self._held or self._read_catalog()

    def _read_catalog(self) -> Catalog:
        with self.database.reading() as connection:
            catalog = Catalog(size := tables.slot_count(connection))
        for start in range(0, size, _SLOTS_AT_ONCE):
            headers = self._read_slots("SELECT value FROM headers", start, np.dtype(HEADER))
            catalog.put(start + np.arange(len(headers)), headers)
        return catalog

    def _read_slots(self, select: str, start: int, kind: np.dtype[Any]) -> Headers:
        select = f"{select} WHERE slot >= ? ORDER BY slot LIMIT {_SLOTS_AT_ONCE}"
        return _joined(self.database.select(select, start), kind)

    def _select_in(self, select: str, values: Sequence[bytes], *before: object) -> Iterator[Any]:
        for start in range(0, len(values), _MOST_VALUES):
            some = values[start : start + _MOST_VALUES]
            yield from self.database.select(f"{select} IN ({','.join('?' * len(some))})", *before, *some)

    def _empty_log(self) -> bool:
        return spending_reserve(self.folder, self.database.empty_log)

    def _reusable_bytes(self) -> int:
        select = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        return int(self.database.select(select)[0][0])


def _require_version(connection: Connection, version: int) -> None:
    if version != (state.version if (state := tables.read_state(connection)) else -1):
        raise Changed


def _joined(found: list[tuple[bytes]], kind: np.dtype[Any]) -> Headers:
    return np.frombuffer(b"".join([value for (value,) in found]), kind)
