"""Reading a gallery's state, and bringing one from an earlier release up to date first."""

from contextlib import suppress

import numpy as np

from fusereid.errors import FusereidError
from fusereid_server.faults import Changed
from fusereid_server.gallery.marks import Marker
from fusereid_server.gallery.walking import read_crops, with_progress
from fusereid_server.storage.crops import Headers, bare, headers_of
from fusereid_server.storage.state import State
from fusereid_server.storage.store import Store, all_headers


def state_of(store: Store) -> State:
    if (state := store.state()) is None:
        raise FusereidError(f"{store.name} holds no gallery")
    if not state.whole:
        raise FusereidError(f"the gallery {store.name} is half copied; repeat `fusereid migrate` to finish it")
    if state.upgraded:
        return state
    store.settle(abort=True)
    marker = Marker(store, state.secret)
    for headers in with_progress("Upgrading the gallery", all_headers(store), 256):
        _upgrade(store, marker, headers)
    with suppress(Changed):  # Another server was doing the same.
        store.change(state.then(upgraded=True))
    return state_of(store)


def _upgrade(store: Store, marker: Marker, headers: Headers) -> None:
    """Format 1 had no marks, and keyed each label by its exact spelling. The records themselves stay as they are."""
    headers, crops = read_crops(store, headers)
    marker.mark(crops)
    if len(stale := np.flatnonzero(bare(headers) != headers_of(crops))):
        store.relabel(headers[stale], [crops[place] for place in stale])
