import os
import sys
import threading
from contextlib import closing
from queue import Queue

import numpy as np
import pytest

from fusereid.model.features import Features
from fusereid_server.embedding.batching import UPLOADS_YIELD, Batcher


class HeldModel:
    """Takes numbers for crops and gives them back, once it is let go."""

    workers, batch_size = 1, 4

    def __init__(self):
        self.batches, self.go = Queue(), threading.Event()

    def run(self, crops, alone):
        self.batches.put((crops, alone, threading.current_thread().name))
        self.go.wait()
        return Features(np.array([1 / crop for crop in crops]), np.array(crops))


def test_waiting_requests_share_a_batch():
    with closing(Batcher(model := HeldModel())) as batcher:
        batcher.submit([1], urgent=False, whole=False)
        model.batches.get()
        uploads = [batcher.submit([number], urgent=False, whole=True) for number in range(2, 8)]
        uploads.pop(1).cancel()
        model.go.set()
        assert [upload.result().parts.tolist() for upload in uploads] == [[2], [4], [5], [6], [7]]
    assert [crops for crops, *_ in model.batches.queue] == [[2, 4, 5, 6], [7]]


@pytest.mark.parametrize("busy_with_queries", [False, True])
def test_neither_queries_nor_uploads_wait_for_the_other(busy_with_queries):
    with closing(Batcher(model := HeldModel())) as batcher:
        try:
            jobs = [batcher.submit([1] * 4, urgent=busy_with_queries, whole=False) for _ in range(5)]
            model.batches.get()
            jobs.append(batcher.submit([9], urgent=not busy_with_queries, whole=True))
            assert model.batches.get(timeout=10)[0] == [9]
        finally:
            model.go.set()
    assert all(job.done() for job in jobs)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")
def test_only_uploads_run_at_a_low_priority():
    model, before = HeldModel(), os.nice(0)
    model.run = lambda crops, alone: Features(np.array([os.nice(0)]), np.array(crops))
    with closing(Batcher(model)) as batcher:
        found = [batcher.submit([1], urgent, whole=False).result().embeddings[0] for urgent in (False, True)]
    assert [*found, os.nice(0)] == [min(19, before + UPLOADS_YIELD), before, before]


def test_an_idle_model_runs_at_once_in_the_callers_thread_and_outlives_a_failure():
    with closing(Batcher(model := HeldModel())) as batcher:
        model.go.set()
        for whole in (False, True):
            with pytest.raises(ZeroDivisionError):
                batcher.submit([0], urgent=True, whole=whole).result()
        assert batcher.submit([2], urgent=True, whole=True).done()
    assert model.batches.queue[-1] == ([2], True, threading.current_thread().name)
