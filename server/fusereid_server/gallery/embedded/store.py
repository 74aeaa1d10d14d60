"""The record of a gallery: crops, vectors and metadata in SQLite.

`secure_delete` zeroes a deleted row, but not the stale copies left behind when SQLite moved that row between
pages. So nothing personal is kept where it could be moved:

- Vectors live in fixed-size slots, which are overwritten in place and reused, never deleted.
- A crop and its metadata follow enough padding to lie wholly on overflow pages, which never move.
- Ids are indexed by their hash.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from fusereid.errors import FusereidError
from fusereid.model.features import Codes, Integers
from fusereid.schemas import Record
from fusereid_server.gallery.crops import Packed, Stored, id_hash
from fusereid_server.gallery.embedded.database import Database
from fusereid_server.gallery.entries import HEADER, Entries, Headers, Space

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
_MOST_VALUES = 512
_IN_LIST = "IN (SELECT value FROM json_each(?))"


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

    def put(self, slots: Integers, packed: Packed) -> None:
        """Add crops, or replace those with the same rows, all or nothing."""
        vectors, crops = [], []
        for slot, crop, entry, parts in zip(slots.tolist(), packed.crops, packed.entries, packed.parts, strict=True):
            record = crop.record.model_dump_json()
            padding = _LOCAL + -(len(record.encode()) + len(crop.digest) + len(crop.image)) % _OVERFLOW
            vectors.append((slot, entry.tobytes(), parts.tobytes()))
            crops.append((crop.row, id_hash(crop.record.id), slot, padding, record, crop.digest, crop.image))
        with self.database.writing() as connection:
            connection.executemany(
                "INSERT INTO slots VALUES (?1, ?2, ?3) ON CONFLICT (slot) DO UPDATE SET entry = ?2, parts = ?3", vectors
            )
            connection.executemany("REPLACE INTO crops VALUES (?, ?, ?, zeroblob(?), ?, ?, ?)", crops)

    def write(self, packed: Packed) -> None:
        """Add crops in new slots."""
        self.put(self.slot_count() + np.arange(len(packed.crops)), packed)

    def remove(self, headers: Headers) -> None:
        self.erase(headers["row"])

    def erase(self, rows: Integers) -> None:
        with self.database.writing() as connection:
            connection.execute(
                "UPDATE slots SET entry = zeroblob(length(entry)), parts = zeroblob(length(parts)) "
                f"WHERE slot IN (SELECT slot FROM crops WHERE row {_IN_LIST})",
                [_json(rows)],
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

    def headers(self) -> Headers:
        chunks = (entries[[name for name, _ in HEADER]].astype(HEADER) for entries in self.all_entries())
        headers = np.concatenate([np.zeros(0, HEADER), *(chunk[chunk["row"] != 0] for chunk in chunks)])
        ordered: Headers = headers[headers["row"].argsort()]
        return ordered

    def read(self, headers: Headers) -> Packed:
        found = self._select(
            "SELECT entry, parts, row, record, digest, image FROM crops JOIN slots USING (slot) "
            f"WHERE row {_IN_LIST} ORDER BY row",
            _json(headers["row"]),
        )
        return Packed([_stored(*columns[2:]) for columns in found], *self._vectors(found))

    def vectors(self, slots: Integers) -> tuple[Entries, Codes]:
        """The entries and parts in these slots, which must be in ascending order."""
        return self._vectors(
            self._select(f"SELECT entry, parts FROM slots WHERE slot {_IN_LIST} ORDER BY slot", _json(slots))
        )

    def records(self, rows: Integers) -> dict[int, Record]:
        """By row. A crop that has been erased is absent."""
        found = self._select(f"SELECT row, record FROM crops WHERE row {_IN_LIST}", _json(rows))
        return {row: Record.model_validate_json(record) for row, record in found}

    def find(self, crop_ids: Iterable[str]) -> dict[str, tuple[int, Stored]]:
        """Those that exist, each with its slot."""
        hashes = [id_hash(crop_id) for crop_id in crop_ids]
        crops = {}
        for start in range(0, len(hashes), _MOST_VALUES):
            some = hashes[start : start + _MOST_VALUES]
            select = (
                f"SELECT slot, row, record, digest, image FROM crops WHERE id_hash IN ({','.join('?' * len(some))})"
            )
            for slot, *columns in self._select(select, *some):
                crop = _stored(*columns)
                crops[crop.record.id] = slot, crop
        return crops

    def _vectors(self, found: list[Any]) -> tuple[Entries, Codes]:
        entries = np.frombuffer(b"".join([columns[0] for columns in found]), self.space.entry_type)
        parts = np.frombuffer(b"".join([columns[1] for columns in found]), np.int8)
        return entries, parts.reshape(-1, self.space.parts, self.space.part_dimensions)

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


def _stored(row: int, record: str, digest: bytes, image: bytes) -> Stored:
    return Stored(row, Record.model_validate_json(record), digest, image)


def _json(numbers: Integers) -> str:
    return json.dumps(numbers.tolist())
