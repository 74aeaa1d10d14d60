"""The gallery's own copies of its models, as notes. They go wherever it does: to a backup, or to another server."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fusereid.errors import FusereidError
from fusereid.model.bundle import MANIFEST, MODELS, Bundle
from fusereid_server.storage.store import Store

_MANIFEST = MANIFEST.encode()


def kind_of(fingerprint: str) -> str:
    return f"model:{fingerprint}"


def has_bundle(store: Store, fingerprint: str) -> bool:
    return any(store.notes(kind_of(fingerprint), [_MANIFEST]))


def keep_bundle(store: Store, bundle: Bundle) -> None:
    """Only what serving needs. The manifest goes last, and says that the rest is there."""
    kind, manifest = kind_of(bundle.manifest.fingerprint), (bundle.folder / MANIFEST).read_bytes()
    if (_MANIFEST, manifest) not in store.notes(kind, [_MANIFEST]):
        for name in set(MODELS.values()) & set(bundle.manifest.checksums):
            store.note(kind, [(name.encode(), bundle.read(name))])
        store.note(kind, [(_MANIFEST, manifest)])


@contextmanager
def bundle_of(store: Store, fingerprint: str, at_hand: Sequence[Bundle] = ()) -> Iterator[Bundle]:
    """One that is `at_hand` goes before the gallery's copy: it may have been fitted again since."""
    for bundle in at_hand:
        if bundle.manifest.fingerprint == fingerprint:
            keep_bundle(store, bundle)
            yield bundle
            return
    names = {name.encode(): name for name in (MANIFEST, *MODELS.values())}
    if _MANIFEST not in (files := dict(store.notes(kind_of(fingerprint), list(names)))):
        raise FusereidError(f"the gallery {store.name} has no copy of model {fingerprint}; give its bundle as --model")
    with tempfile.TemporaryDirectory(prefix="fusereid-model-") as folder:
        while files:
            name, data = files.popitem()
            Path(folder, names[name]).write_bytes(data)
        yield Bundle.open(Path(folder))
