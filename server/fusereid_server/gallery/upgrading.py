"""Reading a gallery's state, and bringing one from an earlier release up to date first."""

from contextlib import suppress

import numpy as np

from fusereid.errors import FusereidError
from fusereid_server.faults import Changed
from fusereid_server.gallery.marks import marks_of
from fusereid_server.gallery.walking import all_headers, read_crops, with_progress
from fusereid_server.storage.crops import Headers, bare, headers_of
from fusereid_server.storage.state import State
from fusereid_server.storage.store import MARKS, Store


def state_of(store: Store) -> State:
    if (state := store.state()) is None:
        raise FusereidError(f"{store.name} holds no gallery")
    if not state.whole:
        raise FusereidError(f"the gallery {store.name} is half copied; repeat `fusereid migrate` to finish it")
    if state.upgraded:
        return state
    store.settle(abort=True)
    for headers in with_progress("Upgrading the gallery", all_headers(store), 256):
        _upgrade(store, state, headers)
    with suppress(Changed):  # Another server was doing the same.
        store.change(state.then(upgraded=True))
    return state_of(store)


def _upgrade(store: Store, state: State, headers: Headers) -> None:
    """Format 1 had no marks, and keyed each label by its exact spelling. The records themselves stay as they are."""
    headers, crops = read_crops(store, headers)
    store.note(MARKS, marks_of(state.secret, crops))
    if len(stale := np.flatnonzero(bare(headers) != headers_of(crops))):
        store.relabel(headers[stale], [crops[place] for place in stale])
