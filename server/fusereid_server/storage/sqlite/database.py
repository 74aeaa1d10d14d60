"""Connections to a gallery's SQLite file: one writer, a pool of readers, and errors in plain words."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, LifoQueue
from typing import Any

from fusereid_server.faults import Changed, Full, Unusable

BUSY_SECONDS = 30
CHECKPOINT_MS = 50
"""Writers stand still while a checkpoint waits for readers, so it never waits long."""


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.write_lock = threading.RLock()
        self._readers: LifoQueue[sqlite3.Connection] = LifoQueue()
        with self._explained():
            self._writer = self._connect()
            self._writer.executescript(
                "PRAGMA page_size = 4096; PRAGMA journal_mode = WAL;"
                # NORMAL can lose acknowledged commits when the power fails.
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            )

    @contextmanager
    def writing(self, zeroing: bool = True) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on disk when the block ends. Without `zeroing`, freed pages stay as they are."""
        with self.write_lock, self._explained(), self._writer:
            self._writer.execute(f"PRAGMA secure_delete = {'ON' if zeroing else 'FAST'}")
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._explained():
            try:
                reader = self._readers.get_nowait()
            except Empty:
                reader = self._connect()
            try:
                yield reader
            finally:
                self._readers.put(reader)

    def select(self, statement: str, *values: object) -> list[Any]:
        with self.reading() as connection:
            return connection.execute(statement, values).fetchall()

    def empty_log(self) -> bool:
        """Fold the write-ahead log into the file and truncate it. False if a long reader is in the way."""
        with self.write_lock, self._explained():
            self._writer.execute(f"PRAGMA busy_timeout = {CHECKPOINT_MS}")
            try:
                return not self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            finally:
                self._writer.execute(f"PRAGMA busy_timeout = {1000 * BUSY_SECONDS}")

    def close(self) -> None:
        while not self._readers.empty():
            self._readers.get().close()
        with self.write_lock:
            self._writer.close()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    raise Full(f"the gallery's disk is full or failing ({error})") from error
                case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                    raise Unusable(f"{self.path.name} is damaged ({error}); restore a backup") from error
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_BUSY:
                    raise Unusable(f"{self.path.name} cannot be used ({error})") from error
                case sqlite3.SQLITE_ERROR if "no such table: vectors" in str(error):
                    raise Changed from error
            raise
