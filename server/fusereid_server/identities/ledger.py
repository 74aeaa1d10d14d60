"""Links and corrections as notes in the store. This is part of the stored formats.

They hold nothing but numbers: rows, and the ids of sightings and identities. Links are kept in pages of rows. The
contents give each page's checksum, so that other servers read only those that have changed.
"""

import os
import time
import zlib
from collections.abc import Iterable, Iterator

import numpy as np
from pydantic import BaseModel

from fusereid.linking.corrections import Correction, Kind
from fusereid.linking.roll import Roll
from fusereid.model.features import Integers
from fusereid_server.storage.store import Store

LINKS, CORRECTIONS = "links", "corrections"
PAGE = 2048
_CONTENTS = b"contents"
_KINDS: tuple[Kind, ...] = ("merge", "split", "reject")


class Contents(BaseModel):
    pages: dict[int, int] = {}
    unused: int = 1
    """No sighting or identity has this id, or a higher one."""
    settled_under: str | None = None
    """The model, if the linker stopped with nothing left to do. Otherwise the next one links everything again."""
    pending: int = 0
    heard: list[str] = []
    """The other servers' latest notices that these links take in."""


def read_contents(store: Store) -> Contents:
    return Contents.model_validate_json(dict(store.notes(LINKS, [_CONTENTS])).get(_CONTENTS, b"{}"))


def read_pages(store: Store, numbers: Iterable[int]) -> Iterator[tuple[int, int, Integers]]:
    """Each page's number, its checksum, and its [rows, sightings or identities, place]."""
    for key, value in store.notes(LINKS, [b"%d" % number for number in numbers]):
        links = np.frombuffer(zlib.decompress(value), "<i8").reshape(2, PAGE)
        yield int(key), zlib.crc32(value), np.vstack([_rows_of(int(key)), links])


def write_links(store: Store, contents: Contents, roll: Roll, rows: Integers) -> None:
    """Store the pages that hold these rows, and the contents, which are brought up to date."""
    notes, empty = [], []
    for number in np.unique(rows // PAGE).tolist():
        if (links := np.stack(roll.links_of(_rows_of(number)))).any():
            notes.append((b"%d" % number, zlib.compress(links.astype("<i8").tobytes(), 1)))
            contents.pages[number] = zlib.crc32(notes[-1][1])
        elif contents.pages.pop(number, None) is not None:
            empty.append(b"%d" % number)
    if notes:
        store.note(LINKS, notes)
    store.forget(LINKS, empty)
    store.note(LINKS, [(_CONTENTS, contents.model_dump_json().encode())])


def new_key() -> bytes:
    """Later ones sort later."""
    return b"%020d-%s" % (time.time_ns(), os.urandom(4).hex().encode())


def read_corrections(store: Store) -> dict[bytes, Correction]:
    """In the order in which they were made."""
    found = {}
    for key, value in sorted(store.notes(CORRECTIONS)):
        numbers = np.frombuffer(zlib.decompress(value), "<i8")
        found[key] = Correction(_KINDS[int(numbers[0])], *np.split(numbers[2:], numbers[1:2]))
    return found


def write_correction(store: Store, key: bytes, correction: Correction) -> None:
    kind, these, those = correction
    numbers = np.concatenate([[_KINDS.index(kind), len(these)], these, those]).astype("<i8")
    store.note(CORRECTIONS, [(key, zlib.compress(numbers.tobytes()))])


def prune(store: Store, corrections: dict[bytes, Correction], gone: Integers) -> None:
    """Take erased crops out of the corrections, both these and the store's."""
    for key, (kind, *sides) in list(corrections.items()):
        these, those = (side[~np.isin(side, gone)] for side in sides)
        if not len(these) or (kind == "reject" and not len(those)):
            store.forget(CORRECTIONS, [key])
            del corrections[key]
        elif len(these) + len(those) < sum(map(len, sides)):
            write_correction(store, key, left := Correction(kind, these, those))
            corrections[key] = left


def copy_links(old: Store, new: Store, roll: Roll) -> None:
    """Only of the crops in `roll`: the new store may give the rows of erased ones to others."""
    contents, corrections = read_contents(old), read_corrections(old)
    for _, _, (rows, sightings, identities) in read_pages(old, contents.pages):
        places, here = roll.find(rows)
        roll.sightings[places], roll.identities[places] = sightings[here], identities[here]
    for kind in (LINKS, CORRECTIONS):
        new.forget(kind)
    write_links(new, contents.model_copy(update={"pages": {}}), roll, roll.rows)
    for key, correction in corrections.items():
        write_correction(new, key, correction)
    prune(new, corrections, missing(corrections, roll))


def missing(corrections: dict[bytes, Correction], roll: Roll) -> Integers:
    """The rows that they name and the roll lacks."""
    rows = np.concatenate([np.zeros(0, np.int64), *(side for _, *sides in corrections.values() for side in sides)])
    return rows[~roll.find(rows)[1]]


def _rows_of(page: int) -> Integers:
    return np.arange(page * PAGE, (page + 1) * PAGE)
