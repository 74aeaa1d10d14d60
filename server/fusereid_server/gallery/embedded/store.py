"""The record of a gallery: crops, vectors and metadata in SQLite.

`secure_delete` zeroes a deleted row, but not the stale copies left behind when SQLite moved that row between
pages. So nothing personal is kept where it could be moved:

- Vectors live in fixed-size slots, which are overwritten in place and reused, never deleted.
- A crop and its metadata follow enough padding to lie wholly on overflow pages, which never move.
- Ids are indexed by their hash.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fusereid.errors import FusereidError
from fusereid.features import Codes, Integers
from fusereid.schemas import Record
from fusereid_server.gallery.database import Database
from fusereid_server.gallery.entries import Entries, Space

FORMAT_VERSION = 1
_TABLES = (
    "CREATE TABLE model (space TEXT NOT NULL)",
    "CREATE TABLE slots (slot INTEGER PRIMARY KEY, entry BLOB NOT NULL, parts BLOB NOT NULL)",
    """CREATE TABLE crops (
        row INTEGER PRIMARY KEY AUTOINCREMENT, id_hash BLOB NOT NULL UNIQUE, slot INTEGER NOT NULL,
        padding BLOB NOT NULL, record TEXT NOT NULL, digest BLOB NOT NULL, image BLOB NOT NULL)""",
)
# From SQLite's file format, for 4,096-byte pages: a row of LOCAL + n × OVERFLOW + a few bytes keeps only its
# first LOCAL + a few on the b-tree page.
_LOCAL, _OVERFLOW = 489, 4092
_IN_LIST = "IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class Stored:
    row: int
    slot: int
    record: Record
    digest: bytes
    """Of the upload, to tell a retry from a clash of ids."""
    image: bytes


class Store:
    def __init__(self, path: Path, create_for: Space | None = None) -> None:
        """Open the store at `path`; with `create_for`, make it if need be."""
        if not path.exists():
            if create_for is None:
                raise FusereidError(f"{path.parent} is not a gallery: it has no {path.name}")
            path.touch(0o600)
        self.database = Database(path)
        try:
            self.space = self._read_space(create_for)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.database.close()

    def put(self, crops: Sequence[Stored], entries: Entries, parts: Codes) -> None:
        """Add crops, or replace those with the same rows, all or nothing."""
        with self.database.writing() as connection:
            connection.executemany(
                "INSERT INTO slots VALUES (?1, ?2, ?3) ON CONFLICT (slot) DO UPDATE SET entry = ?2, parts = ?3",
                [(crop.slot, entries[i].tobytes(), parts[i].tobytes()) for i, crop in enumerate(crops)],
            )
            for crop in crops:
                record = crop.record.model_dump_json()
                padding = _LOCAL + -(len(record.encode()) + len(crop.digest) + len(crop.image)) % _OVERFLOW
                connection.execute(
                    "REPLACE INTO crops VALUES (?, ?, ?, zeroblob(?), ?, ?, ?)",
                    (crop.row, _id_hash(crop.record.id), crop.slot, padding, record, crop.digest, crop.image),
                )

    def erase(self, slots: Integers, rows: Integers) -> None:
        with self.database.writing() as connection:
            connection.execute(
                "UPDATE slots SET entry = zeroblob(length(entry)), parts = zeroblob(length(parts)) "
                f"WHERE slot {_IN_LIST}",
                [_json(slots)],
            )
            connection.execute(f"DELETE FROM crops WHERE row {_IN_LIST}", [_json(rows)])

    def last_row(self) -> int:
        """The highest row ever used, erased or not."""
        return int(self._select("SELECT coalesce(max(seq), 0) FROM sqlite_sequence")[0][0])

    def slot_count(self) -> int:
        return int(self._select("SELECT coalesce(max(slot) + 1, 0) FROM slots")[0][0])

    def crop_count(self) -> int:
        return int(self._select("SELECT count(*) FROM crops")[0][0])

    def reusable_bytes(self) -> int:
        return int(self._select("SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size")[0][0])

    def all_entries(self) -> Iterator[Entries]:
        """Every slot's entry, in order, a chunk at a time."""
        with self.database.reading() as connection:
            cursor = connection.execute("SELECT entry FROM slots ORDER BY slot")
            while chunk := cursor.fetchmany(8192):
                yield np.frombuffer(b"".join([entry for (entry,) in chunk]), self.space.entry_type)

    def vectors(self, slots: Integers) -> tuple[Entries, Codes]:
        """The entries and parts in these slots, which must be in ascending order."""
        found = self._select(f"SELECT entry, parts FROM slots WHERE slot {_IN_LIST} ORDER BY slot", _json(slots))
        entries = np.frombuffer(b"".join([entry for entry, _ in found]), self.space.entry_type)
        parts = np.frombuffer(b"".join([parts for _, parts in found]), np.int8)
        return entries, parts.reshape(-1, self.space.parts, self.space.part_dimensions)

    def records(self, rows: Integers) -> dict[int, Record]:
        """By row. A crop that has been erased is absent."""
        found = self._select(f"SELECT row, record FROM crops WHERE row {_IN_LIST}", _json(rows))
        return {row: Record.model_validate_json(record) for row, record in found}

    def find(self, crop_id: str) -> Stored | None:
        return next(iter(self._crops("id_hash = ?", _id_hash(crop_id))), None)

    def batches(self, after_row: int = 0, size: int = 32) -> Iterator[list[Stored]]:
        """Every later crop, in order of arrival. No read stays open, so erasure is never held up."""
        while batch := self._crops("row > ? ORDER BY row LIMIT ?", after_row, size):
            yield batch
            after_row = batch[-1].row

    def _crops(self, condition: str, *values: object) -> list[Stored]:
        found = self._select(f"SELECT row, slot, record, digest, image FROM crops WHERE {condition}", *values)
        return [Stored(row, slot, Record.model_validate_json(record), *rest) for row, slot, record, *rest in found]

    def _select(self, statement: str, *values: object) -> list[Any]:
        with self.database.reading() as connection:
            return connection.execute(statement, values).fetchall()

    def _read_space(self, create_for: Space | None) -> Space:
        if create_for is not None and not self._select("SELECT name FROM sqlite_master"):
            with self.database.writing() as connection:
                for statement in _TABLES:
                    connection.execute(statement)
                connection.execute("INSERT INTO model VALUES (?)", [json.dumps(asdict(create_for))])
                connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        version = self._select("PRAGMA user_version")[0][0]
        if version != FORMAT_VERSION:
            advice = "upgrade fusereid" if version > FORMAT_VERSION else "it is not a fusereid gallery"
            raise FusereidError(
                f"{self.database.path} has format {version}, and this release reads {FORMAT_VERSION}; {advice}"
            )
        return Space(**json.loads(self._select("SELECT space FROM model")[0][0]))


def _id_hash(crop_id: str) -> bytes:
    return hashlib.blake2b(crop_id.encode(), digest_size=16).digest()


def _json(numbers: Integers) -> str:
    return json.dumps(numbers.tolist())
