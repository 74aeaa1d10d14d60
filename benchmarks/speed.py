"""Speed through every interface, as ratios to a glued stack and to the bare model in the same run.

usage: python benchmarks/speed.py MARKET_DIR WORK [--sizes CROPS...] [--device cuda] [--only PART...]

It prints the figures and draws WORK/speed.png. Galleries are kept in WORK, where a million crops take 6 GB.
"""

import argparse
import io
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import glued
from fusereid.datasets.folders import GALLERY, QUERY, find_crops
from fusereid.model.bundle import MANIFEST, Bundle
from fusereid.model.embedder import Embedder
from fusereid_client import Client
from galleries import made_gallery
from harness import Server, run_fusereid, wait_for_links
from load import Load, Timing, apply
from model_speed import throughput

TURNS, SECONDS = 3, 1.2
PARTS = ("ingest", "queries", "commands", "training")


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(trials: dict[str, Callable[[], float]]) -> dict[str, float]:
    """Medians of alternating turns, so that a slow spell of the machine falls on all alike."""
    turns = [[trial() for trial in trials.values()] for _ in range(TURNS)]
    return dict(zip(trials, map(statistics.median, zip(*turns, strict=True)), strict=True))


def enlarged(crop: bytes) -> bytes:
    Image.open(io.BytesIO(crop)).resize((400, 1000)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


class Benchmark:
    def __init__(self, market: Path, work: Path, sizes: list[int], device: str) -> None:
        self.market, self.work, self.sizes, self.device = market, work, sizes, device
        self.crops, self.asked = (
            [crop.read() for crop in find_crops(market, part)[-3072:]] for part in (GALLERY, QUERY)
        )
        self.figure = Figure(figsize=(11, 4), layout="constrained")
        self.panels = self.figure.subplots(1, 2)
        work.mkdir(parents=True, exist_ok=True)
        if not (work / "glued.onnx").exists():
            glued.export(work / "glued.onnx")

    def baseline(self, runtime: str, crops: int) -> Server:
        return Server("", [glued.__file__, runtime, self.work / "glued.onnx", crops])

    @contextmanager
    def empty_server(self) -> Iterator[Server]:
        with tempfile.TemporaryDirectory(dir=self.work) as folder, Server(Path(folder), device=self.device) as server:
            yield server

    def uploads(self, batch: int, clients: int = 3, crops: list[bytes] | None = None) -> Load:
        return Load.of("/gallery", crops or self.crops, clients, batch, camera_id="bulk")

    def ingest(self) -> None:
        bundle = Bundle.open()
        embedder = Embedder.open(bundle, self.device)
        pixels = np.stack([crop.pixels(bundle.manifest.size) for crop in find_crops(self.market, QUERY)[:256]])
        with self.empty_server() as ours, self.baseline("onnx", 0) as onnx, self.baseline("torch", 0) as eager:

            def over_http(server: Server, load: Load) -> Callable[[], float]:
                def trial() -> float:
                    time.sleep(0.1)  # The baselines' threads spin for a while after their work.
                    return apply(server.url, SECONDS, load)[0].rate

                return trial

            def through_client() -> float:
                with Client(ours.url) as client:
                    return 768 / timed(lambda: client.add(self.crops[:768], "bulk"))

            rates = in_turns(
                {
                    "the model alone": lambda: throughput(embedder, pixels, SECONDS),
                    **{f"batches of {n}": over_http(ours, self.uploads(n)) for n in (64, 16)},
                    "single crops, 32 clients": over_http(ours, self.uploads(1, 32)),
                    "single crops, 1 client": over_http(ours, self.uploads(1, 1)),
                    "400×1000 crops, batches of 16": over_http(
                        ours, self.uploads(16, 3, list(map(enlarged, self.crops[:64])))
                    ),
                    "Client.add": through_client,
                    **{f"glued, batches of {n}": over_http(onnx, self.uploads(n, 1)) for n in (64, 16, 1)},
                    "glued on torch, batches of 1": over_http(eager, self.uploads(1, 1)),
                    "glued on torch, batches of 16": over_http(eager, self.uploads(16, 1)),
                }
            )
        limit = rates["the model alone"]
        best = max(rate for name, rate in rates.items() if name.startswith("glued"))
        for name, rate in rates.items():
            print(f"{name}: {rate:.0f} crops/s, {rate / best:.1f} × glued, {rate / limit:.0%} of the limit")
        colours = ["grey" if name.startswith(("glued", "the")) else "royalblue" for name in rates]
        self.panels[0].bar_label(self.panels[0].barh(list(rates), list(rates.values()), color=colours), fmt="%.0f")
        self.panels[0].set(title="Ingest, crops a second", ylim=(len(rates) - 0.5, -0.5), xmargin=0.1)

    def queries(self) -> None:
        medians = {"fusereid": [], "glued": []}
        for size in self.sizes:
            folder = made_gallery(self.market, self.work, size)
            with Server(folder, device=self.device) as ours, self.baseline("onnx", size) as theirs:
                wait_for_links(ours.http)

                def ask(server: Server, clients: int = 1, **fields: object) -> Timing:
                    time.sleep(0.1)
                    return apply(server.url, SECONDS, Load.of("/query", self.asked, clients, **fields))[0]

                p50 = in_turns({"fusereid": lambda: ask(ours).p50, "glued": lambda: ask(theirs).p50})
                fast, slow = p50.values()
                print(f"{size:,} crops: p50 {fast:.1f} ms, glued {slow:.1f}: 1/{slow / fast:.1f}")
                for name, value in p50.items():
                    medians[name].append(value)
                for clients in (8, 32):
                    found = (ask(server, clients) for server in (ours, theirs))
                    print(
                        f"  {clients} clients:",
                        "; glued ".join(f"{t.rate:.0f} a second, p50 {t.p50:.0f} ms" for t in found),
                    )
                print(f"  filtered to one camera: p50 {ask(ours, cameras='c3').p50:.1f} ms")
                with Client(ours.url) as client:
                    times = [timed(lambda crop=crop: client.query(crop)) for crop in self.asked[:100]]
                    print(f"  Client.query: p50 {1000 * statistics.median(times):.1f} ms")
                    during, bulk = apply(ours.url, 5, Load.of("/query", self.asked), self.uploads(64))
                    print(f"  while ingesting {bulk.rate:.0f}/s: p50 {during.p50:.0f} ms, p99 {during.p99:.0f} ms")
                    count = client.page(limit=1, cameras="bulk").total
                    print(f"  erasing: {count / timed(lambda: client.erase(cameras='bulk')):.0f} crops/s")
                print(f"  start-up: {ours.start_seconds:.1f} s", flush=True)
        for name, values in medians.items():
            self.panels[1].loglog(
                self.sizes, values, "o-", label=name, color="grey" if name == "glued" else "royalblue"
            )
        self.panels[1].set(
            title="A query over HTTP, median milliseconds", xlabel="crops in the gallery", ylim=(1, None)
        )
        self.panels[1].legend()

    def commands(self) -> None:
        def command(*arguments: object) -> float:
            return timed(lambda: run_fusereid(*arguments, check=True))

        count, who = len(find_crops(self.market, GALLERY)), find_crops(self.market, QUERY)[0].path
        with self.empty_server() as server:
            before = apply(server.url, 4, self.uploads(64))[0].rate
            indexing = count / command("index", self.market, "--url", server.url)
            raw = (before + apply(server.url, 4, self.uploads(64))[0].rate) / 2
            print(f"fusereid index: {indexing:.0f} crops/s, {indexing / raw:.0%} of raw HTTP")
            print(f"fusereid query: {command('query', who, '--url', server.url):.2f} s")
            server.http.delete("/gallery", params={"cameras": "c1,c2,c3,c4,c5"}).raise_for_status()
            count = server.http.get("/stats").json()["count"]
            wait_for_links(server.http)
            time.sleep(2)  # For the index to be rebuilt.
            spent = server.cpu_seconds()
            time.sleep(4)
            print(f"idle: {(server.cpu_seconds() - spent) / 4:.1%} of a core")
            server.stop()
            seconds = command("reembed", "--gallery", server.gallery, "--model", self._under_another_name())
            print(f"fusereid reembed: {count / seconds:.0f} crops/s")
        print(f"fusereid --help: {statistics.median(command('--help') for _ in range(5)):.2f} s")
        print(f"fusereid evaluate: {command('evaluate', self.market, '--device', self.device):.0f} s", flush=True)

    def training(self) -> None:
        subprocess.run([sys.executable, Path(__file__).with_name("training_speed.py"), self.market], check=True)

    def _under_another_name(self) -> Path:
        """The shipped model under another fingerprint, so that a gallery has to be embedded again."""
        bundle = Bundle.open()
        folder = shutil.copytree(bundle.folder, self.work / "renamed", dirs_exist_ok=True)
        (folder / MANIFEST).write_text(bundle.manifest.model_copy(update={"fingerprint": "renamed"}).model_dump_json())
        return folder


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("market", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    given = parser.parse_args()
    benchmark = Benchmark(given.market, given.work, given.sizes, given.device)
    for part in given.only:
        getattr(benchmark, part)()
    benchmark.figure.savefig(given.work / "speed.png", dpi=90)


if __name__ == "__main__":
    main()
