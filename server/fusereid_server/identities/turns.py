"""Which of a gallery's servers does the linking, and how the others tell it what they have changed."""

import threading
import time

import numpy as np

from fusereid.model.features import Integers
from fusereid_server.identities.ledger import new_key
from fusereid_server.storage.store import Store

LINKERS, NOTICES = "linkers", "notices"
BEAT_SECONDS, DEAD_SECONDS, NOTICE_SECONDS = 1.0, 8.0, 60.0


class Turn:
    """The server that has run longest links. Each shows that it lives by a count, so their clocks need not agree."""

    def __init__(self, store: Store) -> None:
        self._store, self._name, self._lock = store, new_key(), threading.Lock()
        self._beats, self._beaten, self._first = 0, -DEAD_SECONDS, False
        self._seen: dict[bytes, tuple[bytes, float]] = {}

    def mine(self) -> bool:
        """Call this at least every few seconds."""
        with self._lock:
            if (now := time.monotonic()) - self._beaten >= BEAT_SECONDS:
                self._beats += 1
                self._store.note(LINKERS, [(self._name, b"%d" % self._beats)])
                found = dict(self._store.notes(LINKERS))
                self._seen = {
                    name: known if (known := self._seen.get(name)) and known[0] == beat else (beat, now)
                    for name, beat in found.items()
                }
                dead = [name for name, (_, since) in self._seen.items() if now - since > DEAD_SECONDS]
                self._store.forget(LINKERS, dead)
                living = found.keys() - dead
                # One that is new, or was held up, first lets the others see it.
                seen_by_all = len(living) == 1 or (self._beats > 2 and now - self._beaten < DEAD_SECONDS / 2)
                self._first, self._beaten = seen_by_all and min(living, default=None) == self._name, now
            return self._first

    def close(self) -> None:
        self._store.forget(LINKERS, [self._name])


class Notices:
    """Each names the rows that a server has labelled, erased or corrected. New crops need none."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.heard: dict[bytes, float] = {}

    def post(self, rows: Integers) -> bytes:
        self._store.note(NOTICES, [(key := new_key(), rows.astype("<i8").tobytes())])
        self.heard[key] = time.monotonic()
        return key

    def news(self, tidy: bool) -> list[Integers]:
        found, now = dict(self._store.notes(NOTICES)), time.monotonic()
        news = [np.frombuffer(value, "<i8") for key, value in found.items() if key not in self.heard]
        self.heard = {key: self.heard.get(key, now) for key in found}
        if tidy:
            self._store.forget(NOTICES, [key for key, since in self.heard.items() if now - since > NOTICE_SECONDS])
        return news
