"""Real Redis servers on loopback, alone or as a cluster, for the benchmarks and the tests."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import redis

PASSWORD = "made-up-hunter2"


def has_redis_8() -> bool:
    if not shutil.which("redis-server"):
        return False
    version = subprocess.run(["redis-server", "--version"], capture_output=True, text=True, check=True).stdout
    return int(version.partition("v=")[2].partition(".")[0]) >= 8


def wait_until(holds: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            if holds():
                return
        except redis.ConnectionError:
            pass
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Node:
    def __init__(self, *options: object, clustered: bool = False) -> None:
        self.folder, self.port, self.bus_port = (
            Path(tempfile.mkdtemp(prefix="fusereid-redis-")),
            free_port(),
            free_port(),
        )
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, decode_responses=True, protocol=2, retry=None)
        settings = f"--bind 127.0.0.1 --port {self.port} --requirepass {PASSWORD} --masterauth {PASSWORD} "
        settings += "--appendonly yes --appendfsync always --repl-diskless-sync-delay 0"
        if clustered:
            settings += f" --cluster-enabled yes --cluster-port {self.bus_port} --cluster-announce-ip 127.0.0.1"
            settings += " --cluster-node-timeout 2000"
        self._command = ["redis-server", *settings.split(), "--save", "", "--rdbcompression", "no", *map(str, options)]
        self.start()

    def __enter__(self) -> Node:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.client.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self) -> None:
        self.process = subprocess.Popen(self._command, cwd=self.folder, stdout=subprocess.DEVNULL)
        wait_until(self.client.ping)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def cluster(self, *words: object) -> object:
        return self.client.execute_command("CLUSTER", *words)


class Cluster:
    """Three shards, each a primary and a replica."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        try:
            for shard in range(3):
                self.add_shard((16384 * shard // 3, 16384 * (shard + 1) // 3 - 1))
            self.settle()
        except BaseException:
            self.__exit__()
            raise
        self.url = self.nodes[0].url

    def __enter__(self) -> Cluster:
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.__exit__()

    def add_shard(self, slots: tuple[int, int] | None = None) -> Node:
        for _ in range(2):
            self.nodes.append(Node(clustered=True))
        primary, replica = self.nodes[-2:]
        if slots:
            primary.cluster("ADDSLOTSRANGE", *slots)
        for node in (primary, replica):
            for other in self.nodes[: self.nodes.index(node)]:
                node.cluster("MEET", "127.0.0.1", other.port, other.bus_port)
        name = primary.cluster("MYID")
        wait_until(lambda: name in replica.cluster("NODES"))
        replica.cluster("REPLICATE", name)
        return primary

    def settle(self) -> None:
        """Wait until every node knows every other's role, and each primary has its replica."""

        def ready(node: Node) -> bool:
            role = node.client.role()
            replicated = role[2] if role[0] == "master" else role[3] == "connected"
            known = node.cluster("NODES").count("slave") == len(self.nodes) // 2
            return replicated and known and "cluster_state:ok" in node.cluster("INFO")

        wait_until(lambda: all(map(ready, self.nodes)))

    def primaries(self) -> list[Node]:
        return [node for node in self.nodes if node.process.poll() is None and node.client.role()[0] == "master"]

    def reshard(self, source: Node, destination: Node) -> None:
        """Move a twentieth of the slots, which takes in a bucket."""
        command = f"redis-cli --cluster reshard 127.0.0.1:{source.port} --cluster-slots 820 --cluster-yes"
        command += f" --cluster-from {source.cluster('MYID')} --cluster-to {destination.cluster('MYID')}"
        subprocess.run(command.split(), env=os.environ | {"REDISCLI_AUTH": PASSWORD}, capture_output=True, check=True)
