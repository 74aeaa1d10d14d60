"""Which back end a `--gallery` names. redis-py is imported only for a URL, since it is an extra."""

import re
from pathlib import Path

from fusereid.errors import FusereidError
from fusereid_server.storage.index.shortlist import Indexing
from fusereid_server.storage.sqlite.store import SqliteStore
from fusereid_server.storage.store import Store


def is_redis(location: str) -> bool:
    """No message repeats the location, which may hold a password."""
    if location.startswith(("redis://", "rediss://")):
        return True
    if re.match(r"[A-Za-z+]{2,}:/", location):
        raise FusereidError("the gallery must be a folder, or a URL that starts with redis:// or rediss://")
    return False


def folder_only(location: str) -> Path:
    if is_redis(location):
        raise FusereidError("this works on a gallery folder; `fusereid migrate` copies a gallery to or from Redis")
    return Path(location)


def open_store(location: str, holding: Indexing | None = None, create: bool = False) -> Store:
    """Only one process at a time may be `holding` a folder, and only that one may write or search its crops."""
    if is_redis(location):
        from fusereid_server.storage.redis.store import RedisStore

        return RedisStore(location)
    return SqliteStore(Path(location), holding, create)
