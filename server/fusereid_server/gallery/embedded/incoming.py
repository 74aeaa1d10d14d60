"""A gallery folder that is being filled from another gallery."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fusereid.errors import FusereidError
from fusereid.machine.files import sync
from fusereid_server.gallery.embedded.folder import INCOMING, STORE, locked
from fusereid_server.gallery.embedded.store import Store
from fusereid_server.gallery.entries import Space


@contextmanager
def incoming_store(folder: Path, space: Space) -> Iterator[Store]:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with locked(folder):
        if (folder / STORE).exists():
            raise FusereidError(f"{folder} already holds a gallery; choose a new folder")
        with closing(Store(folder / INCOMING, space)) as store:
            if store.space != space:
                raise FusereidError(f"{folder} holds an unfinished copy under another model; remove it first")
            yield store
        (folder / INCOMING).replace(folder / STORE)
        sync(folder)
        sync(folder.resolve().parent)
