"""A gallery that is being served: its store, and the models that its state calls for."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from prometheus_client import Counter

from fusereid.errors import FusereidError
from fusereid.model.bundle import Bundle
from fusereid.terminal.console import console
from fusereid_server.audit import Audit
from fusereid_server.embedding.model import Model
from fusereid_server.faults import Changed
from fusereid_server.gallery.bundles import bundle_of, has_bundle
from fusereid_server.gallery.reembedding import SERVERS, drop_other, reembed
from fusereid_server.gallery.searching import Searcher
from fusereid_server.gallery.upgrading import state_of
from fusereid_server.identities.linking import Eyes, Linking
from fusereid_server.storage.state import Space, State
from fusereid_server.storage.store import Store

log = logging.getLogger(__name__)
TRIES = 4


class Gallery:
    def __init__(
        self,
        store: Store,
        load: Callable[[Bundle], Model],
        audit: Audit,
        given: Bundle | None = None,
        *,
        server: str = "server",
        retention_days: float | None = None,
        camera_correction: bool = True,
        linking: bool = True,
        shared: bool = False,
    ) -> None:
        """It closes `store`, even if it fails. `given` is the model that the user named, if any.

        A store that is `shared` may have other servers.
        """
        self.store, self.audit, self.retention_days = store, audit, retention_days
        self._load, self._server, self._camera_correction = load, server.encode(), camera_correction
        self.erased = Counter("fusereid_erased_crops", "Crops erased, by request or by age", registry=None)
        self.unconfirmed: dict[bytes, int] = {}
        """How many crops each erasure removed that has yet to be confirmed."""
        self._reading_state, self._changing_over = threading.Lock(), threading.Lock()
        self._models: dict[Space, Model] = {}
        self._searcher: Searcher | None = None
        self._noted: tuple[int, int] | None = None
        with ExitStack() as stack:
            stack.callback(self._release)
            self._at_hand = [*([given] if given else []), Bundle.open()]
            self._settle_on_a_model(given)
            self._read_state()
            self.secret = self._writing[0].secret
            self.linking = Linking(store, shared, linking)
            self._change_over(warm=False)
            stack.pop_all()

    def close(self) -> None:
        self.linking.close()
        self._release()

    def _release(self) -> None:
        for model in self._models.values():
            model.close()
        self.store.close()

    def __len__(self) -> int:
        return self.store.census().crops

    def kept_since(self) -> float:
        """The start of the retention period."""
        return -math.inf if self.retention_days is None else time.time() - 86400 * self.retention_days

    def writing(self) -> tuple[State, dict[Space, Model]]:
        """The state as it was last read, and a model for each of its spaces."""
        return self._writing

    def searcher(self) -> Searcher:
        """Use one for a whole reply, so that no reply mixes two models."""
        if self._searcher is None or self._searcher.space not in self._writing[0].spaces:
            return self._change_over(warm=False)
        return self._searcher

    def following[Result](self, work: Callable[[], Result]) -> Result:
        """Do work that depends on the state, and again if the state turns out to have changed."""
        for _ in range(TRIES - 1):
            with suppress(Changed):
                return work()
            self._read_state()
        return work()

    def keep_up(self) -> None:
        """Background work, called every second."""
        self.linking.beat()
        state = self._read_state()
        self._tell_of(state)
        self._change_over(warm=True).keep_up()
        self._tell_of(state)
        self.store.keep_up()

    def _settle_on_a_model(self, given: Bundle | None) -> None:
        """Leave the state with only models that can be loaded."""
        store, default = self.store, self._at_hand[0]
        if store.state() is None:
            with suppress(Changed):  # Another server was making it too.
                store.change(State(answering=Space.of(default.manifest)))
        state = state_of(store)
        own, named = state.answering.fingerprint, given and given.manifest.fingerprint
        at_hand = {bundle.manifest.fingerprint for bundle in self._at_hand}
        uncopied = {space.fingerprint for space in state.spaces if not has_bundle(store, space.fingerprint)}
        if own in uncopied - at_hand:
            console.print(
                f"The model that embedded this gallery, {own}, is not here, so it is re-embedded by model "
                f"{default.manifest.fingerprint} first. If you have that bundle, stop this and give it as --model"
            )
            with closing(self._load(default)) as model:
                reembed(store, default, model.embedder)
            return
        if uncopied - at_hand:  # Such a re-embedding was stopped just before its end.
            state = drop_other(store, state)
        if named and named not in state.fingerprints.union(state.past):
            raise FusereidError(
                f"the gallery {store.name} is embedded by model {own}, and --model is {named}. "
                "Leave --model out, or move the gallery to it with `fusereid reembed --model`"
            )
        if state.other:
            log.warning(
                "uploads are embedded by two models until `fusereid reembed` ends, or is called off with --back"
            )
        if named and named != own:
            log.warning("--model is %s, but `fusereid reembed` has left the gallery with %s, which is used", named, own)

    def _read_state(self) -> State:
        with self._reading_state:
            state, models = state_of(self.store), self._models
            for space in state.spaces:
                if space not in models:
                    models[space] = self._model_of(space)
            self._writing = state, {space: models[space] for space in state.spaces}
            for space in models.keys() - state.spaces:
                models.pop(space).close()
            return state

    def _model_of(self, space: Space) -> Model:
        with bundle_of(self.store, space.fingerprint, self._at_hand) as bundle:
            return self._load(bundle)

    def _change_over(self, warm: bool) -> Searcher:
        """To `warm` the new searcher first takes longer, while the old one goes on answering."""
        with self._changing_over:
            state, models = self._writing
            if self._searcher is None or self._searcher.space != state.answering:
                self.store.prepare(state.answering)
                space = state.answering
                searcher = Searcher(self.store, space, models[space], self.linking, self._camera_correction)
                if warm:
                    self.store.keep_up()
                    searcher.site()
                if self._searcher is not None:
                    log.info("model changed", extra={"model": state.answering.fingerprint})
                self._searcher = searcher
                self.linking.look_through(Eyes(space, searcher.site, searcher.model.stand_ins))
            return self._searcher

    def _tell_of(self, state: State) -> None:
        """`fusereid reembed` keeps the old space until no server says that it answers from it."""
        number = self._searcher.space.number if self._searcher else state.answering.number
        if state.other is not None and self._noted != (state.version, number):
            self.store.note(SERVERS, [(self._server, b"%d" % number)])
            self._noted = state.version, number
