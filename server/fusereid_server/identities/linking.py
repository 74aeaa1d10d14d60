"""A server's part in linking. Every server keeps the links in memory; one decides them, and the others follow."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fusereid.linking.corrections import Correction, Rules
from fusereid.linking.linker import Linker, Links
from fusereid.linking.merging import NONE
from fusereid.linking.recent import Recent
from fusereid.linking.roll import Headers, Roll
from fusereid.model.features import Features, Integers
from fusereid.schemas import Filter, Linked, Record
from fusereid.search.site import Site
from fusereid_server.faults import Fault, Full, Invalid, Unavailable
from fusereid_server.identities import ledger
from fusereid_server.identities.following import Follower
from fusereid_server.identities.turns import Notices, Turn
from fusereid_server.storage.crops import HEADER
from fusereid_server.storage.selection import Among, Between, Selection, selection_of
from fusereid_server.storage.state import Space
from fusereid_server.storage.store import Census, Store, all_headers

SMALL = 500
"""A gallery up to this size is linked before any reply that needs its links."""
REST, LONGEST_REST = 5, 2.0
"""While crops arrive, each round is followed by a rest this many times as long, up to these seconds."""
SETTLE_SECONDS = 20
ID_STEP = 20_000
"""A linker that did not stop cleanly may have shown ids that it never stored, so the next one skips this many."""


class Eyes(NamedTuple):
    """The model that linking goes by."""

    space: Space
    site: Callable[[], Site]
    stand_ins: Features | None


class Linking:
    def __init__(self, store: Store, shared: bool, enabled: bool = True) -> None:
        """A store that is `shared` may have other servers."""
        self.store, self.enabled, self._lock = store, enabled, threading.Lock()
        self._turn = Turn(store) if shared and enabled else None
        self._notices = Notices(store) if shared else None
        self._follower, self._touched, self._unheard = Follower(store, shared), deque[Integers](), set[str]()
        self._seen: Census | None = None
        """As it was when the last whole round began."""
        self._eyes: Eyes | None = None
        self._linker: Linker | None = None
        self._made_for: tuple[Space, bool] | None = None
        self._contents, self._stored = ledger.read_contents(store), ""
        self._corrections: dict[bytes, Correction] = {}
        self._rested, self._pending, self._more = 0.0, 0, True
        self.links = Links(Roll.of(all_headers(store) if enabled else np.zeros(0, HEADER)))
        if not enabled:
            if self._contents.pages:
                store.forget(ledger.LINKS)
                ledger.write_links(store, ledger.Contents(unused=self._contents.unused), self.roll, NONE)
            return
        for _, _, (rows, sightings, identities) in ledger.read_pages(store, self._contents.pages):
            places, here = self.roll.find(rows)
            self.roll.sightings[places], self.roll.identities[places] = sightings[here], identities[here]
            self.links.moved.append(rows[~here & (sightings != 0)])
        self._corrections = ledger.read_corrections(store)
        self.links.rules, self._pending = Rules().then(self._corrections.values()), len(self.roll)

    @property
    def roll(self) -> Roll:
        return self.links.roll

    def close(self) -> None:
        with self._lock, suppress(Fault):
            if self._made_for and self._made_for[1] and not self.pending():
                self._contents.settled_under = self._made_for[0].fingerprint
                self._publish()
            if self._turn:
                self._turn.close()

    def look_through(self, eyes: Eyes) -> None:
        self._eyes = eyes

    def recent(self, space: Space) -> Recent | None:
        """What queries in this space may use."""
        linker, made_for = self._linker, self._made_for
        return linker.recent if linker and made_for and made_for[0] == space and linker is self._linker else None

    def touched(self, rows: Integers) -> None:
        """Say that these crops have been labelled, erased or corrected."""
        if self.enabled:
            self._touched.append(rows)

    def pending(self) -> int:
        if not self.enabled:
            return 0
        seen, census = self._seen, self.store.census()
        unseen = census.crops if seen is None else abs(census.changes - seen.changes)
        return self._pending + max(unseen, sum(map(len, self._touched.copy()))) + len(self._unheard)

    def beat(self) -> bool:
        """Whether this server decides. Call it every second, also while a long round is under way."""
        return self._turn is None or self._turn.mine()

    def keep_up(self) -> None:
        """Background work. It gives way to uploads, and otherwise goes on for a few seconds while there is any."""
        deadline = time.monotonic() + LONGEST_REST
        while self.enabled and self._rested <= (started := time.monotonic()) < deadline:
            with self._lock:
                arrived = self._round()
            if arrived:
                self._rested = time.monotonic() + min(LONGEST_REST, REST * (time.monotonic() - started))
            if not self._more:
                return

    def refresh(self) -> None:
        """Before a reply that shows links. A large gallery is left to the background."""
        if self.enabled and len(self.roll) <= SMALL and self.store.census().crops <= SMALL and self.pending():
            with self._lock, suppress(Fault):  # A full gallery must still answer.
                self._round()
                while self._more:
                    self._round()

    def settle(self) -> None:
        """Wait until the links take in all that this server has labelled, erased and corrected."""
        deadline = time.monotonic() + SETTLE_SECONDS
        while self._touched or self._unheard:
            if time.monotonic() > deadline:
                raise Unavailable("the change is stored, but the server that links has yet to take it in")
            with self._lock:
                self._round()
            time.sleep(0.1 if self._unheard else 0)

    def correct(self, correction: Correction) -> None:
        ledger.write_correction(self.store, ledger.new_key(), correction)
        self.touched(np.concatenate(correction[1:]))
        self.settle()

    def require(self) -> None:
        if not self.enabled:
            raise Invalid("linking is switched off on this server, so it has no sightings or identities")

    def selection(self, wanted: Filter) -> Selection:
        if wanted.identity_id is None:
            return selection_of(wanted)
        self.require()
        roll = self.roll
        if not len(crops := roll.headers[roll.identities == int(wanted.identity_id)]):
            return [Among("row", []), Between("captured_at", 0, 0)]
        # The cameras and the times add nothing to the rows, but a store has indexes of them.
        span = Between("captured_at", crops["captured_at"].min(), crops["captured_at"].max())
        rest = selection_of(wanted.model_copy(update={"identity_id": None}))
        return [*rest, Among("row", crops["row"].tolist()), Among("camera", np.unique(crops["camera"]).tolist()), span]

    def linked(self, records: dict[int, Record]) -> dict[int, Linked]:
        links = zip(*(each.tolist() for each in self.roll.links_of(np.array(list(records), np.int64))), strict=True)
        return {
            row: Linked.model_validate(vars(record) | ids_of(*own))
            for (row, record), own in zip(records.items(), links, strict=True)
        }

    def _round(self) -> bool:
        """Return whether any crops had arrived."""
        deciding = self.beat()
        contents = self._contents if deciding and self._made_for and self._made_for[1] else None
        contents = contents or ledger.read_contents(self.store)
        linker = self._linker_for(deciding, contents)
        count = len(self._touched)
        touched = [self._touched[place] for place in range(count)]
        if self._notices:
            if touched:
                with suppress(Fault):  # Erasing must work in a full store. The others then find out by counting.
                    self._unheard.add(self._notices.post(np.concatenate(touched)).decode())
            touched += self._notices.news(tidy=deciding)
        arrived = self._follower.follow(linker, np.unique(np.concatenate([NONE, *touched])))
        if touched or self._seen is None:
            self._take_corrections(linker, deciding)
        if contents is not self._contents:
            self._adopt(linker, contents, arrived)
        if self._more or touched or self._seen != self._follower.census or self._pending or linker.has_work():
            self._more = linker.work(deciding)
            self._pending = linker.pending()
        heard = [key.decode() for key in self._notices.heard] if self._notices else []
        if deciding:
            self._contents = self._contents.model_copy(update={"heard": heard, "pending": self._pending})
            with suppress(Full):  # They are stored once there is room. Until then, erasing must work.
                self._publish()
        else:
            self.links.moved.clear()
            self._pending = max(self._pending, contents.pending)
        self._unheard = self._unheard.intersection(heard).difference(self._contents.heard)
        self._seen = self._follower.census
        for _ in range(count):
            self._touched.popleft()
        return len(arrived) > 0

    def _linker_for(self, deciding: bool, contents: ledger.Contents) -> Linker:
        assert self._eyes is not None
        space, site, stand_ins = self._eyes
        if self._linker is not None and self._made_for == (space, deciding):
            return self._linker

        def read(headers: Headers) -> tuple[Integers, Features]:
            found, codes = self.store.vectors(space, headers)
            return found["row"], space.unpack(codes)

        # One that takes over has followed changes that nobody has linked.
        relink = deciding and (self._linker is not None or contents.settled_under != space.fingerprint)
        linker = Linker(self.links, read, site, stand_ins, relink)
        if deciding:
            highest = max(int(ids.max(initial=0)) + 1 for ids in (self.roll.sightings, self.roll.identities))
            skipped = ID_STEP if contents.pages and not contents.settled_under else 0
            self.links.unused = max(self.links.unused, highest, contents.unused + skipped)
            contents.settled_under = None
        self._linker, self._made_for, self._more = None, (space, deciding), True
        self._linker = linker
        return linker

    def _take_corrections(self, linker: Linker, deciding: bool) -> None:
        known, self._corrections = self._corrections, ledger.read_corrections(self.store)
        if new := {key: each for key, each in self._corrections.items() if key not in known}:
            follow_on = min(new) > max(known, default=b"")
            rules = self.links.rules.then(new.values()) if follow_on else Rules().then(self._corrections.values())
            linker.correct(rules, np.concatenate([side for _, *sides in new.values() for side in sides]))
        if deciding:  # A new one may name crops that have yet to be seen here.
            older = {key: each for key, each in self._corrections.items() if key in known}
            with suppress(Fault):
                ledger.prune(self.store, older, ledger.missing(older, self.roll))

    def _adopt(self, linker: Linker, contents: ledger.Contents, arrived: Integers) -> None:
        """A page is read again once a crop of it has arrived here, since its links may have come first."""
        known, late = self._contents.pages, set(np.unique(arrived // ledger.PAGE).tolist())
        changed = [page for page, checksum in contents.pages.items() if known.get(page) != checksum or page in late]
        for page, checksum, links in ledger.read_pages(self.store, changed):
            linker.adopt(*links)
            contents.pages[page] = checksum
        self._contents = contents

    def _publish(self) -> None:
        self._contents.unused = self.links.unused
        moved = np.concatenate([NONE, *self.links.moved])
        if len(moved) or self._contents.model_dump_json() != self._stored:
            ledger.write_links(self.store, self._contents, self.roll, moved)
            self.links.moved.clear()
            self._stored = self._contents.model_dump_json()


def ids_of(sighting: int, identity: int) -> dict[str, str | None]:
    """As replies give them."""
    return {"identity_id": str(identity), "sighting_id": str(sighting)} if identity else {}
