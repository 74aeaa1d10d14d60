"""Moving a gallery to another model, beside its servers. Each step can be repeated, so a run that was killed resumes.

1. The state gets a second space. From then on, every upload is embedded by both models.
2. The crops that were there before are embedded into it.
3. The two spaces change places. Each server turns to the new one once it is ready to search it.
4. The old space is dropped. Its model is kept, to go back to.
"""

import time

import numpy as np

from fusereid.errors import FusereidError, ImageError
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from fusereid.model.imaging import Pixels, Size, decode
from fusereid.terminal.console import console
from fusereid_server.faults import Changed
from fusereid_server.gallery.bundles import keep_bundle, kind_of
from fusereid_server.gallery.upgrading import state_of
from fusereid_server.gallery.walking import read_crops, with_progress
from fusereid_server.storage.crops import Headers, Stored, in_batches
from fusereid_server.storage.state import Space, State
from fusereid_server.storage.store import Store, Vectors, all_headers

SERVERS = "servers"
"""The kind of note in which each server says, during a change of model, which space it answers from."""
CHANGE_OVER_SECONDS = 30
"""A server that is slower than this, or dead, is not waited for. Its queries then wait until it is ready."""


def reembed(store: Store, bundle: Bundle, embedder: Embedder, back: bool = False) -> None:
    while True:
        try:
            return _move(store, bundle, embedder, back)
        except Changed:
            if state_of(store).target.fingerprint != bundle.manifest.fingerprint:
                raise FusereidError("another `fusereid reembed` is moving the gallery to a different model") from None


def way_back(store: Store) -> str:
    """The model from before the last change, finished or not."""
    state = state_of(store)
    if state.back_to or state.incoming:
        return state.back_to or state.answering.fingerprint
    if not state.past:
        raise FusereidError(f"the gallery {store.name} has had no earlier model")
    return state.past[-1]


def drop_other(store: Store, state: State) -> State:
    if state.other is not None:
        deadline, leaving = time.monotonic() + CHANGE_OVER_SECONDS, b"%d" % state.other.number
        while leaving in dict(store.notes(SERVERS)).values() and time.monotonic() < deadline:
            time.sleep(0.1)
        state = _change(store, state, other=None)
        store.forget(SERVERS)
    store.sweep()
    return state


def _move(store: Store, bundle: Bundle, embedder: Embedder, back: bool) -> None:
    state, manifest = state_of(store), bundle.manifest
    if state.back_to != (back_to := manifest.fingerprint if back else None):
        state = _change(store, state, back_to=back_to)
    if state.answering.fingerprint != manifest.fingerprint:
        if state.other is None or state.other.fingerprint != manifest.fingerprint:
            state = drop_other(store, state)
            keep_bundle(store, bundle)
            state = _change(store, state, other=state.new_space(manifest))
        assert state.other is not None
        _fill(store, state.other, manifest.size, embedder)
        past = (*state.past, state.answering.fingerprint)
        state = _change(store, state, answering=state.other, other=state.answering, past=past)
    keep_bundle(store, bundle)
    drop_other(store, state)


def _change(store: Store, state: State, **changes: object) -> State:
    store.change(changed := state.then(**changes))
    for fingerprint in state.fingerprints - changed.fingerprints:
        store.forget(kind_of(fingerprint))
    return changed


def _fill(store: Store, space: Space, size: Size, embedder: Embedder) -> None:
    def pixels(crop: Stored) -> Pixels:
        try:
            return decode(crop.image, size)
        except ImageError as error:
            raise ImageError(f"crop {crop.record.id}: {error}. Erase it, then repeat the command") from error

    store.settle(abort=True)  # An upload that began under the old state must not appear after the listing.
    headers = all_headers(store)
    done = [store.vectors(space, some).headers["row"] for some in in_batches(headers, 1024)]
    missing: Headers = headers[~np.isin(headers["row"], np.concatenate([np.zeros(0, int), *done]))]
    if len(missing) < len(headers):
        console.print(f"Resuming after {len(headers) - len(missing):,} crops")
    for some in with_progress("Re-embedding", missing, max(64, embedder.batch_size * embedder.workers)):
        some, crops = read_crops(store, some)
        if crops:
            store.fill(space, Vectors(some, space.pack(embedder.embed(crops, pixels))))
