"""Which back end a `--gallery` names. redis-py is imported only for a URL, since it is an extra."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from fusereid.errors import FusereidError
from fusereid.model.bundle import Manifest
from fusereid.model.embedder import Embedder
from fusereid_server.gallery.archive import Archive
from fusereid_server.gallery.embedded import reembedding
from fusereid_server.gallery.embedded.folder import STORE, locked
from fusereid_server.gallery.embedded.incoming import incoming_store
from fusereid_server.gallery.embedded.store import Store
from fusereid_server.gallery.entries import Space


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


@contextmanager
def reading(location: str, still: bool = False) -> Iterator[Archive]:
    """With `still`, a folder must not be in use by a server."""
    if is_redis(location):
        from fusereid_server.gallery.redis.archive import existing

        with existing(location) as archive:
            yield archive
        return
    with closing(Store(Path(location, STORE))) as store:
        if still:
            with locked(Path(location)):
                yield store
        else:
            yield store


def filling(location: str, space: Space) -> AbstractContextManager[Archive]:
    """A new gallery, or one that was left half filled. No server opens it until the block has succeeded."""
    if is_redis(location):
        from fusereid_server.gallery.redis.archive import incoming

        return incoming(location, space)
    return incoming_store(Path(location), space)


def reembed(location: str, manifest: Manifest, embedder: Embedder) -> int:
    if is_redis(location):
        from fusereid_server.gallery.redis.reembedding import reembed as in_redis

        return in_redis(location, manifest, embedder)
    return reembedding.reembed(Path(location), manifest, embedder)
