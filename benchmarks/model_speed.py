"""Crops a second of the model alone, in each precision and beside any peers, in alternating turns.

usage: python benchmarks/model_speed.py DIR [--model BUNDLE] [--device cuda] [--peer FILE.onnx]...

A peer takes floats as [batch, 3, height, width]. It gets the best of its batch sizes and ways to use the cores.
A line that names only a precision is in the server's batches.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from fusereid.datasets.folders import GALLERY, find_crops
from fusereid.machine.cores import usable_cores
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder, onnxruntime

TURNS = 5


def rate(work: Callable[[], object], crops: int, threads: int = 1, seconds: float = 0.5) -> float:
    def repeat(_: int) -> float:
        started, runs = time.perf_counter(), 0
        while time.perf_counter() < started + seconds:
            work()
            runs += 1
        return runs * crops / (time.perf_counter() - started)

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(repeat, range(threads)))


def throughput(embedder: Embedder, pixels: np.ndarray, seconds: float = 0.5) -> float:
    return rate(partial(embedder.run, pixels[: embedder.batch_size]), embedder.batch_size, embedder.workers, seconds)


def fastest_path(path: Path) -> Callable[[], float]:
    paths = []
    for threads in {1, usable_cores()}:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        (wanted,) = session.get_inputs()
        for batch in (1, 4, 16):
            feed = {wanted.name: np.random.default_rng(0).standard_normal((batch, *wanted.shape[1:]), np.float32)}
            session.run(None, feed)
            paths.append(partial(rate, partial(session.run, None, feed), batch, usable_cores() // threads))
    return max(paths, key=lambda each: each())


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer", type=Path, action="append", default=[])
    given = parser.parse_args()
    bundle = Bundle.open(given.model)
    pixels = np.stack([crop.pixels(bundle.manifest.size) for crop in find_crops(given.folder, GALLERY)[-256:]])
    trials = {path.name: fastest_path(path) for path in given.peer}
    for precision in ("float", "int8" if given.device == "cpu" else "half"):
        embedder = Embedder.open(bundle, given.device, precision)
        trials[f"{precision}, one crop at a time"] = partial(rate, partial(embedder.run, pixels[:1], alone=True), 1)
        trials[f"{precision}, batches of 16"] = partial(rate, partial(embedder.run, pixels[:16]), 16, embedder.workers)
        trials[precision] = partial(throughput, embedder, pixels)
    turns = [[trial() for trial in trials.values()] for _ in range(TURNS)]
    medians = [statistics.median(seen) for seen in zip(*turns, strict=True)]
    for name, median in zip(trials, medians, strict=True):
        print(f"{name}: {median:.0f} crops/s; {precision} is {medians[-1] / median:.2f} times that")


if __name__ == "__main__":
    main()
