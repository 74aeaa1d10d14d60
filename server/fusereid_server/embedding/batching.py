"""Sharing the model between requests. Nothing waits for a batch to fill: a batch is whatever is already waiting."""

import threading
from collections import deque
from concurrent.futures import Future
from typing import NamedTuple

from fusereid.model.embedder import Embedder
from fusereid.model.features import Features
from fusereid.model.imaging import Pixels

URGENT_IN_A_ROW = 3
"""Queries go first, but after this many batches of them, one of uploads gets its turn."""


class Job(NamedTuple):
    crops: list[Pixels]
    features: Future[Features]


class Batcher:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._urgent, self._bulk = deque[Job](), deque[Job]()
        self._changed = threading.Condition()
        self._running = self._urgent_in_a_row = 0
        self._closed = False
        self._threads = [threading.Thread(target=self._work, name="model") for _ in range(embedder.workers)]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def submit(self, crops: list[Pixels], urgent: bool, whole: bool) -> Future[Features]:
        """Up to a batch of crops. A `whole` request that finds the model idle runs at once, on several cores."""
        job = Job(crops, Future())
        with self._changed:
            if not self._closed and (not whole or self._running or self._urgent or self._bulk):
                (self._urgent if urgent else self._bulk).append(job)
                self._changed.notify()
                return job.features
            self._running += 1
        self._run([job], alone=True)
        return job.features

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._urgent or self._bulk or self._closed)
                if not (self._urgent or self._bulk):
                    return
                jobs = self._take()
                self._running += 1
            self._run(jobs, alone=False)

    def _take(self) -> list[Job]:
        urgent = bool(self._urgent) and (not self._bulk or self._urgent_in_a_row < URGENT_IN_A_ROW)
        self._urgent_in_a_row = self._urgent_in_a_row + 1 if urgent else 0
        queue = self._urgent if urgent else self._bulk
        jobs, room = [], self._embedder.batch_size
        while queue and len(queue[0].crops) <= room:
            if (job := queue.popleft()).features.set_running_or_notify_cancel():
                jobs.append(job)
                room -= len(job.crops)
        return jobs

    def _run(self, jobs: list[Job], alone: bool) -> None:
        try:
            crops = [crop for job in jobs for crop in job.crops]
            features = self._embedder.run(crops, alone) if crops else None
        except Exception as error:
            features = None
            for job in jobs:
                job.features.set_exception(error)
        with self._changed:
            self._running -= 1
        if features is not None:
            for job in jobs:
                job.features.set_result(features[: len(job.crops)])
                features = features[len(job.crops) :]
