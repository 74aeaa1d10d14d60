"""Copying a gallery from either back end to either, without embedding it again."""

import itertools
from contextlib import closing
from typing import Any

import numpy as np

from fusereid.errors import FusereidError
from fusereid.linking.roll import Roll
from fusereid_server.gallery.bundles import kind_of
from fusereid_server.gallery.upgrading import state_of
from fusereid_server.gallery.walking import read_crops, with_progress
from fusereid_server.identities.ledger import copy_links
from fusereid_server.storage.crops import Batch, Headers, bare, in_batches
from fusereid_server.storage.index.shortlist import Indexing
from fusereid_server.storage.locations import open_store
from fusereid_server.storage.selection import Mask
from fusereid_server.storage.state import Space, State
from fusereid_server.storage.store import MARKS, Store, all_headers

PASSES = 4


def migrate(source: str, destination: str) -> int:
    """Make the destination equal to the source, so that a repeat resumes and takes in what has changed since."""
    with closing(open_store(source, Indexing())) as old:
        model = state_of(old)
        old.settle()
        with closing(open_store(destination, Indexing(), create=True)) as new:
            state = _begin(new, model)
            for _ in range(PASSES):
                wanted, present = all_headers(old), all_headers(new)
                missing, stale = wanted[~_among(wanted, present)], present[~_among(present, wanted)]
                if not len(missing) + len(stale):
                    for kind in (MARKS, *map(kind_of, state.fingerprints)):
                        _copy_notes(old, new, kind)
                    copy_links(old, new, Roll.of(wanted))
                    new.purge()
                    new.change(state.then(whole=True))
                    return len(wanted)
                for headers in in_batches(stale):
                    new.remove(headers)
                for headers in with_progress("Copying", missing):
                    _copy(old, model.answering, new, state, headers)
    raise FusereidError("the gallery keeps changing; stop its servers, then repeat the command")


def _begin(new: Store, model: State) -> State:
    """No server opens the destination until it is whole."""
    fields: dict[str, Any] = {
        "whole": False,
        "upgraded": True,
        "other": None,
        "secret": model.secret,
        "past": model.past,
    }
    if (state := new.state()) is None:
        new.change(state := State(answering=Space.of(model.answering), **fields))
        return state
    new.settle(abort=True)
    same_model = state.answering.fingerprint == model.answering.fingerprint
    if new.census().crops and (state.whole or not same_model):
        raise FusereidError(f"{new.name} already holds a gallery; choose another, or erase its crops")
    new.change(
        state := state.then(answering=state.answering if same_model else state.new_space(model.answering), **fields)
    )
    return state


def _copy(old: Store, space: Space, new: Store, state: State, headers: Headers) -> None:
    headers, codes = old.vectors(space, headers)
    order = headers["row"].argsort()
    kept, crops = read_crops(old, headers[order])
    wanted = np.isin(headers["row"][order], kept["row"])
    vectors = {state.answering: codes[order][wanted]}
    if crops and not new.add(Batch(state.version, crops, vectors)):
        raise FusereidError("the gallery changed during the copy; stop its servers, then repeat the command")


def _copy_notes(old: Store, new: Store, kind: str) -> None:
    new.forget(kind)
    for some in itertools.batched(old.notes(kind), 4096, strict=False):
        new.note(kind, some)


def _among(these: Headers, those: Headers) -> Mask:
    """Both are in order of row."""
    if not len(those):
        return np.zeros(len(these), bool)
    same: Mask = bare(these) == bare(those[np.searchsorted(those["row"], these["row"]).clip(max=len(those) - 1)])
    return same
