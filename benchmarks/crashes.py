"""Kill a server at random moments under mixed load, and check the gallery after each restart.

usage: python benchmarks/crashes.py [KILLS]
"""

import random
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from fusereid.datasets.drawn import drawn_jpeg
from harness import Server, all_records, folder_bytes, post, wait_for_links

WORKERS = 4
MOST_BATCHES = 40
"""A worker with this many batches in the gallery erases more than it adds."""


def crop(name: str) -> bytes:
    """A JPEG that ends in its own id, so that its bytes can be searched for."""
    return drawn_jpeg(random.Random(name).getrandbits(32), 0) + f"<{name}>".encode()


@dataclass
class Ledger:
    """What one worker has been told. A batch is a few crops with one person id."""

    worker: int
    erases_whole: bool = True
    """Whether an erasure of a few crops is all or nothing, as it is not across shards."""
    kept: dict[str, list[str]] = field(default_factory=dict)
    unanswered: dict[str, list[str]] = field(default_factory=dict)
    erasing: set[str] = field(default_factory=set)
    tracks: dict[str, str] = field(default_factory=dict)
    corrects: bool = False
    rejected: list[tuple[str, str]] = field(default_factory=list)
    """Crops of one batch, which its label joins, that were then said not to be one person."""
    query_options: dict[str, object] = field(default_factory=dict)
    answers: list[tuple[str, float]] = field(default_factory=list)
    """The model of each query's reply, and the seconds that it took."""
    counts: Counter = field(default_factory=Counter)

    def work(self, server: Server, source: random.Random) -> None:
        with server.client() as http:
            try:
                for _ in range(100_000):
                    self.step(http, source)
            except httpx.TransportError:
                return

    def step(self, http: httpx.Client, source: random.Random) -> None:
        weights = (4, 5 if len(self.kept) > MOST_BATCHES else 2, 2, 1, self.corrects)
        source.choices((self._add, self._erase, self._query, self._label, self._reject), weights)[0](http, source)

    def _add(self, http: httpx.Client, source: random.Random) -> None:
        person = f"p{self.worker}-{source.getrandbits(48)}"
        ids = self.unanswered[person] = [f"{person}-{number}" for number in range(source.randint(1, 8))]
        post(http, "/gallery", *map(crop, ids), id=ids, camera_id="c", person_id=person).raise_for_status()
        self.kept[person] = self.unanswered.pop(person)
        self.counts["added"] += len(ids)

    def _erase(self, http: httpx.Client, source: random.Random) -> None:
        if self.kept:
            person = source.choice(list(self.kept))
            self.unanswered[person] = self.kept.pop(person)
            self.erasing.add(person)
            reply = http.delete("/gallery", params={"person_id": person}).raise_for_status()
            expected = len(self.unanswered.pop(person))
            assert reply.json()["erased"] == expected or not self.erases_whole
            self.counts["erased"] += reply.json()["erased"]

    def _query(self, http: httpx.Client, source: random.Random) -> None:
        if self.kept:
            name = source.choice(source.choice(list(self.kept.values())))
            reply = post(http, "/query", crop(name), **self.query_options).raise_for_status()
            self.answers.append((reply.json()["model"], reply.elapsed.total_seconds()))
            best = reply.json()["results"][0]
            assert (best["id"], best["global_distance"] < 0.05) == (name, True), best
            assert http.get(f"/gallery/{name}/image").raise_for_status().content == crop(name)
            self.counts["queries"] += 1

    def _label(self, http: httpx.Client, source: random.Random) -> None:
        if self.kept:
            name = source.choice(source.choice(list(self.kept.values())))
            self.tracks.pop(name, None)
            reply = http.patch(f"/gallery/{name}", json={"track_id": f"t{source.getrandbits(32)}"}).raise_for_status()
            self.tracks[name] = reply.json()["track_id"]
            self.counts["labelled"] += 1

    def _reject(self, http: httpx.Client, source: random.Random) -> None:
        if ids := next((ids for ids in reversed(self.kept.values()) if len(ids) > 1), None):
            kept, odd = (http.get(f"/gallery/{name}").raise_for_status().json() for name in source.sample(ids, 2))
            if kept["identity_id"] and kept["identity_id"] == odd["identity_id"]:
                reply = http.post(f"/identities/{kept['identity_id']}/reject", json={"crops": [odd["id"]]})
                if reply.status_code != 404:  # Linking may have moved on meanwhile.
                    reply.raise_for_status()
                    self.rejected.append((kept["id"], odd["id"]))
                    self.counts["corrected"] += 1

    def settle(self, present: set[str]) -> set[str]:
        """A request that got no answer may have happened or not, but never in part. Returns the ids owed."""
        for person, ids in self.unanswered.items():
            if present.intersection(ids):
                partly = person in self.erasing and not self.erases_whole
                self.kept[person] = sorted(present.intersection(ids)) if partly else ids
        self.counts["cut off"] += len(self.unanswered)
        self.unanswered = {}
        return {name for ids in self.kept.values() for name in ids}


def check(server: Server, ledgers: list[Ledger], **filters: object) -> set[str]:
    tracks = {record["id"]: record["track_id"] for record in all_records(server.http, **filters)}
    present = set(tracks)
    assert all(tracks.get(name, track) == track for ledger in ledgers for name, track in ledger.tracks.items())
    owed = set().union(*(ledger.settle(present) for ledger in ledgers))
    assert not owed - present, f"lost: {owed - present}"
    assert not present - owed, f"came back: {present - owed}"
    return present


def check_links(server: Server, ledgers: list[Ledger]) -> None:
    wait_for_links(server.http, 60)
    records = all_records(server.http, links=True)
    identities = {record["id"]: record["identity_id"] for record in records}
    assert None not in identities.values()
    assert len({(record["identity_id"], record["person_id"]) for record in records}) == len(set(identities.values()))
    for pair in (pair for ledger in ledgers for pair in ledger.rejected if identities.keys() >= set(pair)):
        assert identities[pair[0]] != identities[pair[1]], f"a correction was lost: {pair}"


def run(folder: Path, kills: int, seed: int = 0) -> Counter:
    source = random.Random(seed)
    ledgers = [Ledger(worker, corrects=True) for worker in range(WORKERS)]
    for kill in range(kills + 1):
        with Server(folder, exact_up_to=300) as server, ThreadPoolExecutor(WORKERS) as pool:
            present = check(server, ledgers)
            check_links(server, ledgers)
            on_disk = {name.decode() for name in re.findall(rb"<(p\d-\d+-\d)>", folder_bytes(folder))}
            assert not on_disk - present, f"erased, but still in a file: {on_disk - present}"
            if kill < kills:
                jobs = [pool.submit(ledger.work, server, random.Random(source.random())) for ledger in ledgers]
                time.sleep(source.uniform(0.05, 1.3))
                server.process.kill()
                for job in jobs:
                    job.result()
    return sum((ledger.counts for ledger in ledgers), Counter(kills=kills))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("nothing lost, nothing back:", dict(run(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 200)))
