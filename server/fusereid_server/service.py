"""A running server's gallery, and its background work."""

import logging
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from fusereid.model.bundle import Bundle
from fusereid_server.audit import Audit
from fusereid_server.embedding.model import Model
from fusereid_server.faults import Fault
from fusereid_server.gallery.erasing import expire
from fusereid_server.gallery.gallery import Gallery
from fusereid_server.settings import Settings
from fusereid_server.storage.index.faiss_indexes import wants_gpu
from fusereid_server.storage.index.shortlist import Indexing
from fusereid_server.storage.locations import is_redis, open_store
from fusereid_server.storage.sqlite.folder import AUDIT

log = logging.getLogger(__name__)
UPKEEP_SECONDS = 1.0
LINKING_SECONDS = 0.5
RETENTION_SECONDS = 60.0
AFTER_FAILURE_SECONDS = 5.0


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._stopping = threading.Event()
        with ExitStack() as stack:
            self.gallery = stack.enter_context(closing(_open_gallery(settings)))
            if settings.retention_days is not None:
                expiring = partial(expire, self.gallery)
                _attempt(expiring)  # Before the first query can see what has expired meanwhile.
                self._repeat(expiring, min(RETENTION_SECONDS, settings.retention_days * 86400 / 2), stack)
            self._repeat(self.gallery.keep_up, UPKEEP_SECONDS, stack)
            self._repeat(self.gallery.linking.keep_up, LINKING_SECONDS, stack)
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def _repeat(self, work: Callable[[], object], seconds: float, stack: ExitStack) -> None:
        def loop() -> None:
            while not self._stopping.wait(seconds):
                if not _attempt(work):
                    self._stopping.wait(AFTER_FAILURE_SECONDS)

        thread = threading.Thread(target=loop, name="upkeep")
        thread.start()
        stack.callback(thread.join)
        stack.callback(self._stopping.set)


def _open_gallery(settings: Settings) -> Gallery:
    in_folder, given = not is_redis(settings.gallery), Bundle.open(settings.model) if settings.model else None
    indexing = Indexing(settings.exact_up_to, in_folder and wants_gpu(settings.device))
    return Gallery(
        open_store(settings.gallery, indexing, create=True),
        partial(Model, device=settings.device),
        Audit(Path(settings.gallery, AUDIT) if in_folder else None),
        given,
        server=f"{socket.gethostname()}:{settings.port}",
        retention_days=settings.retention_days,
        camera_correction=settings.camera_correction,
        linking=settings.linking,
        shared=not in_folder,
    )


def _attempt(work: Callable[[], object]) -> bool:
    try:
        work()
    except Fault as fault:
        log.warning("background work will be tried again: %s", fault)
        return False
    except Exception:
        log.exception("background work failed, and will be tried again")
        return False
    return True
