import threading
from contextlib import closing
from queue import Queue

import numpy as np
import pytest

from fusereid.model.features import Features
from fusereid_server.embedding.batching import URGENT_IN_A_ROW, Batcher


class HeldModel:
    """Takes numbers for crops and gives them back, once it is let go."""

    workers, batch_size = 1, 4

    def __init__(self):
        self.batches, self.go = Queue(), threading.Event()

    def run(self, crops, alone):
        self.batches.put((crops, alone, threading.current_thread().name))
        self.go.wait()
        return Features(np.array([1 / crop for crop in crops]), np.array(crops))


def test_waiting_requests_share_a_batch_and_queries_pass_uploads_without_starving_them():
    with closing(Batcher(model := HeldModel())) as batcher:
        batcher.submit([1], urgent=False, whole=False)
        model.batches.get()
        uploads = [batcher.submit([number], urgent=False, whole=True) for number in range(2, 8)]
        uploads.pop(1).cancel()
        queries = [batcher.submit([9] * 4, urgent=True, whole=True) for _ in range(URGENT_IN_A_ROW + 1)]
        model.go.set()
        assert [upload.result().parts.tolist() for upload in uploads] == [[2], [4], [5], [6], [7]]
    assert all(query.done() for query in queries)
    assert [crops for crops, *_ in model.batches.queue] == [[9] * 4] * URGENT_IN_A_ROW + [[2, 4, 5, 6], [9] * 4, [7]]


def test_an_idle_model_runs_at_once_in_the_callers_thread_and_outlives_a_failure():
    with closing(Batcher(model := HeldModel())) as batcher:
        model.go.set()
        for whole in (False, True):
            with pytest.raises(ZeroDivisionError):
                batcher.submit([0], urgent=True, whole=whole).result()
        assert batcher.submit([2], urgent=True, whole=True).done()
    assert model.batches.queue[-1] == ([2], True, threading.current_thread().name)
