"""Sharing the model between requests. Nothing waits for a batch to fill: a batch is whatever is already waiting."""

import threading
from collections import deque
from concurrent.futures import Future
from typing import NamedTuple

from fusereid.machine.cores import give_way
from fusereid.model.embedder import Embedder
from fusereid.model.features import Features
from fusereid.model.imaging import Pixels

UPLOADS_YIELD = 5
"""At this niceness, uploads keep a quarter of the cores however many queries there are."""


class Job(NamedTuple):
    crops: list[Pixels]
    features: Future[Features]


class Lane(NamedTuple):
    jobs: deque[Job]
    changed: threading.Condition


class Batcher:
    """Queries and uploads each have a lane, with threads of its own. So a query never waits for an upload's batch."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder, self._lock = embedder, threading.Lock()
        self._lanes = {urgent: Lane(deque(), threading.Condition(self._lock)) for urgent in (True, False)}
        self._running, self._closed = 0, False
        self._threads = [
            threading.Thread(target=self._work, args=(urgent,), name="model")
            for urgent in self._lanes
            for _ in range(embedder.workers)
        ]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for lane in self._lanes.values():
                lane.changed.notify_all()
        for thread in self._threads:
            thread.join()

    def submit(self, crops: list[Pixels], urgent: bool, whole: bool) -> Future[Features]:
        """Up to a batch of crops. A `whole` request that finds the model idle runs at once, on several cores."""
        job, lane = Job(crops, Future()), self._lanes[urgent]
        with self._lock:
            if not self._closed and (not whole or self._running or any(each.jobs for each in self._lanes.values())):
                lane.jobs.append(job)
                lane.changed.notify()
                return job.features
            self._running += 1
        self._run([job], alone=True)
        return job.features

    def _work(self, urgent: bool) -> None:
        lane = self._lanes[urgent]
        if not urgent:
            give_way(UPLOADS_YIELD)
        while True:
            with self._lock:
                lane.changed.wait_for(lambda: lane.jobs or self._closed)
                if not lane.jobs:
                    return
                jobs = self._take(lane.jobs)
                self._running += 1
            self._run(jobs, alone=False)

    def _take(self, queue: deque[Job]) -> list[Job]:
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
        with self._lock:
            self._running -= 1
        if features is not None:
            for job in jobs:
                job.features.set_result(features[: len(job.crops)])
                features = features[len(job.crops) :]
