"""Sending commands to the nodes that hold their keys, all at once, and waiting until writes are safe.

redis-py finds the nodes and pools the connections. Its own cluster pipeline cannot be used, because `WAIT` covers
only what was written on the same connection.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal
from urllib.parse import urlsplit

from redis import Redis, RedisCluster, exceptions
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.retry import Retry

from fusereid.errors import FusereidError
from fusereid_server.faults import Full, Unavailable
from fusereid_server.storage.redis.needs import require_fit

Command = Sequence[Any]
Safety = Literal["replica", "replica or disk"]
"""Where a write must be before it is answered. A node without a replica can only offer its disk."""
WAIT_MS = 3000
MOVE_SECONDS = 5
"""How long a command waits for its keys to finish moving to another shard."""
_UNREACHABLE = (exceptions.ConnectionError, exceptions.TimeoutError, exceptions.RedisClusterException, OSError)
_FAILING_OVER = (exceptions.ClusterDownError, exceptions.ReadOnlyError)
_MOVING = (exceptions.AskError, exceptions.TryAgainError)


def pairs(reply: list[Any]) -> dict[Any, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


class Nodes:
    def __init__(self, url: str, scrubbing: bool) -> None:
        self.name = _without_credentials(url)
        options: dict[str, Any] = {
            "protocol": 2,
            "socket_connect_timeout": 1,
            "socket_timeout": 2 + WAIT_MS / 1000,
            "retry": Retry(NoBackoff(), 0),
            "max_connections": 1024,
        }
        try:
            self._single = Redis.from_url(url, **options)
            self._cluster = None
            if require_fit(self._single, self.name, scrubbing)["cluster_enabled"]:
                # Keeping the first address lets a whole cluster come back on new ones.
                self._cluster = RedisCluster.from_url(url, dynamic_startup_nodes=False, **options)
        except (exceptions.RedisError, exceptions.RedisClusterException, ValueError, TypeError, OSError) as error:
            raise FusereidError(f"cannot use {self.name}: {error}") from None

    def close(self) -> None:
        self._single.close()
        if self._cluster is not None:
            self._cluster.close()

    @contextmanager
    def all(self) -> Iterator[list[Redis]]:
        """Every node. The map of slots will not do: it leaves out new replicas, and primaries that were emptied."""
        if self._cluster is None:
            yield [self._single]
            return
        (shards,) = self.run({b"": [("CLUSTER", "SHARDS")]})[b""]
        known = (pairs(node) for shard in shards for node in pairs(shard)[b"nodes"])
        port = b"tls-port" if self.name.startswith("rediss") else b"port"
        with ExitStack() as stack:
            # The endpoint is the name that a node asks to be called by, and so the one on its certificate.
            nodes = (ClusterNode(node[b"endpoint"].decode(), node[port]) for node in known)
            yield [stack.enter_context(self._cluster.get_redis_connection(node)) for node in nodes]

    def run(self, commands: dict[bytes, list[Command]], safety: Safety | None = None) -> dict[bytes, list[Any]]:
        """Each list goes to the node of its key. A list may run twice, so its commands must bear repeating."""
        replies: dict[bytes, list[Any]] = {}
        deadline, lost = time.monotonic() + MOVE_SECONDS, False
        while True:
            try:
                self._attempt({key: each for key, each in commands.items() if key not in replies}, safety, replies)
                return replies
            except _MOVING:
                if time.monotonic() > deadline:
                    raise Unavailable("part of it is moving to another shard") from None
                time.sleep(0.02)
            except (*_UNREACHABLE, *_FAILING_OVER) as error:
                if lost:
                    raise Unavailable(f"a Redis node cannot be reached ({type(error).__name__})") from None
                lost = True  # Once, in case a replica has taken over already.
            except exceptions.OutOfMemoryError:
                raise Full("Redis has no memory left; erase crops or add a shard") from None
            except exceptions.ResponseError as error:
                cause = str(error).partition(", with args")[0][:160]  # Those may be a crop's bytes.
                raise Unavailable(f"Redis refused a command ({cause})") from None
            if self._cluster is not None:
                with suppress(*_UNREACHABLE, exceptions.ResponseError):
                    self._cluster.nodes_manager.initialize(disconnect_startup_nodes_pools=False)

    def _attempt(
        self, commands: dict[bytes, list[Command]], safety: Safety | None, replies: dict[bytes, list[Any]]
    ) -> None:
        by_node: dict[Redis, list[bytes]] = {}
        for key in commands:
            by_node.setdefault(self._node_of(key), []).append(key)
        with ExitStack() as stack:
            connections = [(stack.enter_context(_connection(node)), keys) for node, keys in by_node.items()]
            for connection, keys in connections:
                sent = [command for key in keys for command in commands[key]]
                connection.send_packed_command(
                    connection.pack_commands([*sent, ["INFO", "REPLICATION"]] if safety else sent)
                )
            found, waiting = dict[bytes, list[Any]](), []
            for connection, keys in connections:
                found |= {key: [_reply(connection) for _ in commands[key]] for key in keys}
                if safety and (wait := _wait_command(connection.read_response(), safety)):
                    connection.send_command(*wait)
                    waiting.append(connection)
            for connection in waiting:
                _require_safe(_reply(connection))
        errors = {key: error for key, each in found.items() for error in each if isinstance(error, Exception)}
        replies |= {key: each for key, each in found.items() if key not in errors}
        for error in errors.values():
            raise error

    def _node_of(self, key: bytes) -> Redis:
        if self._cluster is None:
            return self._single
        return self._cluster.get_redis_connection(self._cluster.get_node_from_key(key))


@contextmanager
def _connection(node: Redis) -> Iterator[Any]:
    connection = node.connection_pool.get_connection()
    try:
        yield connection
    except BaseException:
        connection.disconnect()  # It may hold replies that were never read.
        raise
    finally:
        node.connection_pool.release(connection)


def _reply(connection: Any) -> Any:
    try:
        return connection.read_response()
    except exceptions.ResponseError as error:
        return error


def _wait_command(replication: bytes, safety: Safety) -> Command | None:
    if b"role:master" not in replication:
        raise exceptions.ReadOnlyError
    if b"state=online" in replication:
        return "WAIT", 1, WAIT_MS
    return ("WAITAOF", 1, 0, WAIT_MS) if safety == "replica or disk" else None


def _require_safe(reply: Any) -> None:
    if isinstance(reply, Exception) and "appendonly" in str(reply):
        raise Unavailable("a Redis node has neither a replica nor `appendonly yes`, so it could lose what is written")
    if isinstance(reply, Exception) or not (reply[0] if isinstance(reply, list) else reply):
        raise Unavailable("a write did not reach a replica or the disk in time")


def _without_credentials(url: str) -> str:
    """A password with a bare /, ? or # would be read as a host or a port, and end up in error messages."""
    try:
        parts = urlsplit(url)
        if "@" in parts.path + parts.query + parts.fragment or not parts.hostname:
            raise ValueError
        return f"{parts.scheme}://{parts.hostname}:{parts.port or 6379}"
    except ValueError:
        raise FusereidError(
            "write the gallery's URL as redis://user:password@host:port, with the password percent-encoded"
        ) from None
