"""Everything that a running server holds, and its background work."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from fusereid.model.features import Features
from fusereid.model.imaging import Pixels
from fusereid.search.stand_ins import stand_ins
from fusereid_server.audit import Audit
from fusereid_server.gallery.embedded.folder import AUDIT
from fusereid_server.gallery.embedded.gallery import EmbeddedGallery
from fusereid_server.gallery.embedded.index import wants_gpu
from fusereid_server.gallery.gallery import Gallery
from fusereid_server.gallery.locations import is_redis
from fusereid_server.inference import Inference, Picture
from fusereid_server.observation import Metrics
from fusereid_server.refusals import Refusal
from fusereid_server.settings import Settings

log = logging.getLogger(__name__)
UPKEEP_SECONDS = 1.0
RETENTION_SECONDS = 60.0
AFTER_FAILURE_SECONDS = 5.0


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        bundle = Bundle.open(settings.model)
        self.manifest = bundle.manifest
        self.audit = Audit(None if is_redis(settings.gallery) else Path(settings.gallery, AUDIT))
        self._stopping = threading.Event()
        with ExitStack() as stack:
            embedder = Embedder.open(bundle, settings.device)
            self.inference = stack.enter_context(closing(Inference(embedder, self.manifest.size)))
            self.gallery = stack.enter_context(closing(self._open_gallery()))
            self.gallery.stand_ins = stand_ins(embedder, self.manifest.size)
            self.metrics = Metrics(self.gallery.__len__)
            if settings.retention_days is not None:
                self._attempt(self._expire)  # Before the first query can see what has expired meanwhile.
                self._repeat(self._expire, min(RETENTION_SECONDS, settings.retention_days * 86400 / 2), stack)
            self._repeat(self.gallery.keep_up, UPKEEP_SECONDS, stack)
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def embed(self, pictures: Sequence[Picture]) -> Features:
        return self.embed_with_pixels(pictures, urgent=False)[0]

    def embed_with_pixels(self, pictures: Sequence[Picture], urgent: bool) -> tuple[Features, list[Pixels]]:
        embedded = self.inference.embed(pictures, urgent)
        self.metrics.embedded.inc(len(pictures))
        return embedded

    def erasure_by(self, caller: str, **details: Any) -> Callable[[int], None]:
        """What to do with the number of crops that an erasure removed."""

        def record(count: int) -> None:
            self.metrics.erased.inc(count)
            self.audit.record("erase", caller, erased=count, **details)

        return record

    def _expire(self) -> None:
        days = self.settings.retention_days
        assert days is not None
        self.gallery.expire(time.time() - days * 86400, self.erasure_by("(retention)", days=days))

    def _open_gallery(self) -> Gallery:
        settings = self.settings
        if is_redis(settings.gallery):
            from fusereid_server.gallery.redis.gallery import RedisGallery

            return RedisGallery(settings.gallery, self.manifest, settings.camera_correction)
        folder, gpu = Path(settings.gallery), wants_gpu(settings.device)
        return EmbeddedGallery(folder, self.manifest, gpu, settings.exact_up_to, settings.camera_correction)

    def _repeat(self, work: Callable[[], None], seconds: float, stack: ExitStack) -> None:
        def loop() -> None:
            while not self._stopping.wait(seconds):
                if not self._attempt(work):
                    self._stopping.wait(AFTER_FAILURE_SECONDS)

        thread = threading.Thread(target=loop, name="upkeep")
        thread.start()
        stack.callback(thread.join)
        stack.callback(self._stopping.set)

    @staticmethod
    def _attempt(work: Callable[[], None]) -> bool:
        try:
            work()
        except Refusal as refusal:
            log.warning("background work will be tried again: %s", refusal)
            return False
        except Exception:
            log.exception("background work failed, and will be tried again")
            return False
        return True
