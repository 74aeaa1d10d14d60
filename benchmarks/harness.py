"""A real server in a process of its own, for the benchmarks and the tests."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx


def run_fusereid(*arguments: object, **options: object) -> subprocess.CompletedProcess:
    command = [sys.executable, "-m", "fusereid", *map(str, arguments)]
    defaults = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "check": False}
    return subprocess.run(command, **defaults | options)


class Server:
    """Runs `fusereid serve` on a free loopback port. Keyword arguments become `FUSEREID_*` settings.

    A list as `command` is the arguments of Python for some other server.
    """

    def __init__(self, gallery: Path | str, command: str | list[object] = "serve", **settings: object) -> None:
        self.gallery = gallery
        environment = {name: value for name, value in os.environ.items() if not name.startswith("FUSEREID_")}
        for name, value in {"gallery": gallery, "port": 0, **settings}.items():
            environment[f"FUSEREID_{name.upper()}"] = str(value)
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        started = time.perf_counter()
        self.process = subprocess.Popen(
            [sys.executable, *(["-m", "fusereid", command] if isinstance(command, str) else map(str, command))],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        self.output = ""
        while not (line := self.process.stdout.readline()).startswith("Serving"):
            if not line:
                self.process.wait()
                raise RuntimeError(self.log())
            self.output += line
        self.url = line.split()[-1]
        self.http = self.client()
        self.http.get("/healthz").raise_for_status()
        self.start_seconds = time.perf_counter() - started

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._log.close()

    def client(self, **options: object) -> httpx.Client:
        return httpx.Client(base_url=self.url, timeout=120, trust_env=False, verify=False, **options)

    def stop(self) -> None:
        if not self.process.stdout.closed:
            self.process.terminate()
            self.process.communicate(timeout=120)
        self.http.close()

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory(self, field: str = "RssAnon") -> float:
        """In MB. `RssAnon` is the heap, and `VmHWM` the peak of all resident memory."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def post(http: httpx.Client, path: str, *images: bytes, **fields: object) -> httpx.Response:
    files = [("image", (f"crop-{number}.jpg", image)) for number, image in enumerate(images)]
    return http.post(path, files=files, data=fields)


def all_records(http: httpx.Client, links: bool = False, **filters: object) -> list[dict]:
    """Without `links`, they are as an upload's reply gives them, before they have been linked."""
    records, after = [], 0
    while after is not None:
        page = http.get("/gallery", params={"limit": 1000, "after": after, **filters}).raise_for_status().json()
        records += page["items"]
        after = page["next"]
    return records if links else [record | {"identity_id": None, "sighting_id": None} for record in records]


def wait_for_links(http: httpx.Client, seconds: float = 1800) -> float:
    started = time.perf_counter()
    while http.get("/healthz").raise_for_status().json()["pending"]:
        assert time.perf_counter() < started + seconds, "linking did not catch up"
        time.sleep(0.1)
    return time.perf_counter() - started


def folder_bytes(folder: Path) -> bytes:
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
