"""Connections to a gallery's SQLite file: one writer, a pool of readers, and errors in plain words."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, LifoQueue

from fusereid_server.refusals import Refusal

BUSY_SECONDS = 5


class Database:
    """Callers write from one thread at a time, and read from any."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._readers: LifoQueue[sqlite3.Connection] = LifoQueue()
        with self._explained():
            self._writer = self._connect()
            self._writer.executescript(
                "PRAGMA page_size = 4096; PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;"
                # NORMAL can lose acknowledged commits when the power fails.
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
            )

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on disk when the block ends."""
        with self._explained(), self._writer:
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

    def empty_log(self, wait: bool = True) -> bool:
        """Fold the write-ahead log into the file and truncate it. False if a long reader is in the way."""
        with self._explained():
            self._writer.execute(f"PRAGMA busy_timeout = {1000 * BUSY_SECONDS * wait}")
            return not self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

    def close(self) -> None:
        while not self._readers.empty():
            self._readers.get().close()
        self._writer.close()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    raise Refusal(507, "storage", f"the gallery's disk is full or failing ({error})") from error
                case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
                    raise Refusal(503, "storage", f"{self.path.name} is damaged ({error}); restore a backup") from error
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_BUSY:
                    raise Refusal(503, "storage", f"{self.path.name} cannot be used ({error})") from error
            raise
