"""A gallery in Redis as the source or the destination of a copy."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from fusereid.errors import FusereidError
from fusereid_server.gallery.crops import Packed
from fusereid_server.gallery.entries import Space
from fusereid_server.gallery.redis import batches
from fusereid_server.gallery.redis.layout import FIRST
from fusereid_server.gallery.redis.store import INCOMING, Store, dump, require_open


class RedisArchive(Store):
    def write(self, packed: Packed) -> None:
        if packed.crops and not batches.add_batch(self, packed):
            raise FusereidError("the gallery changed during the copy; stop its servers, then repeat the command")


@contextmanager
def existing(url: str) -> Iterator[RedisArchive]:
    with closing(RedisArchive(url)) as store:
        store.space  # noqa: B018 (It says so if there is no gallery.)
        require_open(store)
        batches.settle(store)
        yield store


@contextmanager
def incoming(url: str, space: Space) -> Iterator[RedisArchive]:
    with closing(RedisArchive(url)) as store:
        if not store.state:
            store.create(space, INCOMING)
        if store.holds_crops() and (store.open_under, store.space) != (INCOMING, space):
            raise FusereidError(f"{store.nodes.name} already holds a gallery; erase its crops, or choose another")
        store.reopen(INCOMING, space=dump(space))
        batches.settle(store, patience=0)
        yield store
        last_row = max(int(store.states()[FIRST].get("rows", 0)), int(store.headers()["row"].max(initial=0)))
        store.reopen(space.fingerprint, rows=last_row)
