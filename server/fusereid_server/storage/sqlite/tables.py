"""How a gallery lies in SQLite. This is the stored format.

`secure_delete` zeroes a deleted row, but not the stale copies left behind when SQLite moved that row between
pages. So nothing personal is kept where it could be moved:

- Headers and vectors live in fixed-size slots, which are made in order, overwritten in place and reused.
- A crop and its metadata follow enough padding to lie wholly on overflow pages, which never move.
- Ids are indexed by their hash.

Each space has a table `vectors_<number>`. A slot there holds the crop's row and then its codes, or zeros.
"""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np

from fusereid.errors import FusereidError
from fusereid.model.features import Codes, Integers
from fusereid_server.storage.crops import Batch, Headers, Note, Stored, headers_of, id_hash
from fusereid_server.storage.sqlite.database import Database
from fusereid_server.storage.sqlite.folder import STORE
from fusereid_server.storage.state import Space, State
from fusereid_server.storage.store import MARKS

FORMAT_VERSION = 2
IN_LIST = "IN (SELECT value FROM json_each(?))"
"""Its parameter is `listed` numbers."""
_CROPS = """CREATE TABLE crops (
    row INTEGER PRIMARY KEY AUTOINCREMENT, id_hash BLOB NOT NULL UNIQUE, slot INTEGER NOT NULL,
    padding BLOB NOT NULL, record TEXT NOT NULL, digest BLOB NOT NULL, image BLOB NOT NULL)"""
_SLOTS = "CREATE TABLE IF NOT EXISTS {} (slot INTEGER PRIMARY KEY, value BLOB NOT NULL)"
_SINCE_FORMAT_2 = (
    _SLOTS.format("headers"),
    "CREATE TABLE state (state TEXT NOT NULL)",
    "CREATE TABLE notes (kind TEXT, key BLOB, value BLOB NOT NULL, UNIQUE (kind, key))",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
# From SQLite's file format, for 4,096-byte pages: a row of LOCAL + n × OVERFLOW + a few bytes keeps only its
# first LOCAL + a few on the b-tree page.
_LOCAL, _OVERFLOW = 489, 4092


def require_store(folder: Path) -> Path:
    if not (folder / STORE).exists():
        raise FusereidError(f"{folder} is not a gallery: it has no {STORE}")
    return folder / STORE


def format_of(database: Database) -> int:
    version: int = database.select("PRAGMA user_version")[0][0]
    if not 1 <= version <= FORMAT_VERSION:
        advice = "upgrade fusereid" if version > FORMAT_VERSION else "it is not a fusereid gallery"
        raise FusereidError(f"{database.path} has format {version}, and this release reads {FORMAT_VERSION}; {advice}")
    return version


def create(database: Database) -> None:
    with database.writing() as connection:
        for statement in (_CROPS, *_SINCE_FORMAT_2):
            connection.execute(statement)


def upgrade(database: Database) -> None:
    """Format 1 had one table of slots, each an entry (the header and the embedding) and the parts."""
    shutil.rmtree(database.path.with_name("reembedding"), ignore_errors=True)  # An unfinished copy of the crops.
    state = State(answering=Space.model_validate_json(database.select("SELECT * FROM model")[0][0]), upgraded=False)
    with database.writing() as connection:
        for statement in (
            *_SINCE_FORMAT_2,
            "INSERT INTO headers SELECT slot, substr(entry, 1, 48) FROM slots ORDER BY slot",
            _SLOTS.format("vectors_0"),
            """INSERT INTO vectors_0
            SELECT slot, CAST(substr(entry, 1, 8) || substr(entry, 49) || parts AS BLOB) FROM slots ORDER BY slot""",
            "DROP TABLE slots",
            "DROP TABLE model",
        ):
            connection.execute(statement)
        write_state(connection, state)


def read_state(connection: Connection) -> State | None:
    found = connection.execute("SELECT state FROM state").fetchall()
    return State.model_validate_json(found[0][0]) if found else None


def write_state(connection: Connection, state: State) -> None:
    connection.execute("REPLACE INTO state (rowid, state) VALUES (1, ?)", [state.model_dump_json()])


def vectors_of(space: Space) -> str:
    return f"vectors_{space.number}"


def all_vectors(connection: Connection) -> list[str]:
    """Those of spaces that are yet to be swept too."""
    return [name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE name GLOB 'vectors_*'")]


def slot_count(connection: Connection, table: str = "headers") -> int:
    return int(connection.execute(f"SELECT coalesce(max(slot) + 1, 0) FROM {table}").fetchall()[0][0])


def slot_type(width: int) -> np.dtype[Any]:
    return np.dtype([("row", "<i8"), ("codes", "i1", (width,))])


def listed(numbers: Integers) -> str:
    return json.dumps(numbers.tolist())


def extend(connection: Connection, space: Space, size: int) -> None:
    """Make empty slots ahead of their vectors, so that no later write has to squeeze in between others."""
    connection.execute(_SLOTS.format(table := vectors_of(space)))
    empty = ((slot, slot_type(space.width).itemsize) for slot in range(slot_count(connection, table), size))
    connection.executemany(f"INSERT INTO {table} VALUES (?, zeroblob(?))", empty)


def zero(connection: Connection, table: str, slots: Integers) -> None:
    connection.execute(f"UPDATE {table} SET value = zeroblob(length(value)) WHERE slot {IN_LIST}", [listed(slots)])


def insert(connection: Connection, slots: Integers, batch: Batch) -> Headers | None:
    """None, with nothing written, if an id is taken."""
    taken = "SELECT 1 FROM crops WHERE id_hash = ?"
    if any(connection.execute(taken, [id_hash(crop.record.id)]).fetchall() for crop in batch.crops):
        return None
    headers = write_crops(connection, slots, batch.crops)
    for space, codes in batch.vectors.items():
        write_vectors(connection, space, slots, headers["row"], codes)
    write_notes(connection, MARKS, batch.marks)
    return headers


def write_crops(connection: Connection, slots: Integers, crops: Sequence[Stored]) -> Headers:
    """Add crops, or replace those with the same rows."""
    headers = headers_of(crops)
    for place, (slot, crop) in enumerate(zip(slots.tolist(), crops, strict=True)):
        record = crop.record.model_dump_json()
        padding = _LOCAL + -(len(record.encode()) + len(crop.digest) + len(crop.image)) % _OVERFLOW
        values = (crop.row or None, id_hash(crop.record.id), slot, padding, record, crop.digest, crop.image)
        written = connection.execute("REPLACE INTO crops VALUES (?, ?, ?, zeroblob(?), ?, ?, ?)", values)
        headers["row"][place] = written.lastrowid
    _write_slots(connection, "headers", slots, headers)
    return headers


def write_vectors(connection: Connection, space: Space, slots: Integers, rows: Integers, codes: Codes) -> None:
    values = np.empty(len(slots), slot_type(space.width))
    values["row"], values["codes"] = rows, codes
    extend(connection, space, int(slots.max()) + 1)
    _write_slots(connection, vectors_of(space), slots, values)


def write_notes(connection: Connection, kind: str, notes: Sequence[Note]) -> None:
    connection.executemany("REPLACE INTO notes VALUES (?, ?, ?)", [(kind, *note) for note in notes])


def _write_slots(connection: Connection, table: str, slots: Integers, values: Headers) -> None:
    statement = f"INSERT INTO {table} VALUES (?1, ?2) ON CONFLICT (slot) DO UPDATE SET value = ?2"
    connection.executemany(statement, zip(slots.tolist(), map(np.void.tobytes, values), strict=True))
