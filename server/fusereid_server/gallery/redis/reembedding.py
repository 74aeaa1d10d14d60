"""Moving a gallery to another model. Servers of the old one go on until the new vectors are all but ready."""

from contextlib import closing

from fusereid.errors import FusereidError
from fusereid.model.bundle import Manifest
from fusereid.model.embedder import Embedder
from fusereid.terminal.console import progress_bar
from fusereid_server.gallery.archive import in_batches
from fusereid_server.gallery.crops import Packed, embed_again, id_hash
from fusereid_server.gallery.entries import Space
from fusereid_server.gallery.redis import batches, layout, scripts
from fusereid_server.gallery.redis.layout import Bucket, Handles
from fusereid_server.gallery.redis.nodes import Command
from fusereid_server.gallery.redis.store import (
    FROZEN,
    INCOMING,
    Store,
    dump,
    features_field,
    pack_features,
    require_open,
)


def reembed(url: str, manifest: Manifest, embedder: Embedder) -> int:
    """Return the number of crops. If it is stopped, a second call resumes."""
    space = Space.of(manifest)
    field = features_field(space)
    with closing(Store(url)) as store:
        unchanged = store.space == space
        if store.open_under == INCOMING:
            require_open(store)
        if any(state["open"] != store.open_under for state in store.states().values()):
            store.reopen(FROZEN)
        if not unchanged or store.open_under == FROZEN:
            behind = {b: state for b, state in store.states().items() if state["space"] != dump(space)}
            fresh = (b for b in store.buckets if b in behind and behind[b].get("next") != field)
            store.run({b: [("UNLINK", b.next_vectors), ("HSET", b.state, "next", field)] for b in fresh}, "replica")
            _catch_up(store, set(behind), manifest, embedder)
            store.reopen(FROZEN)
            batches.settle(store, patience=0)
            _catch_up(store, set(behind), manifest, embedder)
            switch = {b: [store.script(scripts.SWITCH, b, [], field, dump(space))] for b in store.buckets}
            if not all(done for (done,) in store.run(switch, "replica or disk").values()):
                raise FusereidError("another `fusereid reembed` got in the way; repeat the command")
            store.reopen(space.fingerprint, space=dump(space))
        count = 0
        for handles in store.scan([layout.rows_after(0)], 256):
            store.run_on(scripts.DROP_OTHER_FEATURES, handles["id"].tolist(), [field], [[]] * len(handles), "replica")
            count += len(handles)
        return count


def _catch_up(store: Store, buckets: set[Bucket], manifest: Manifest, embedder: Embedder) -> None:
    """Erasing or labelling a crop takes it out of the next vectors too, so they say what is done."""
    space = Space.of(manifest)
    with progress_bar() as bar:
        line = bar.add_task("Re-embedding", total=sum(store.ask_all(lambda bucket: ("VCARD", bucket.vectors))))
        for handles in store.scan([layout.rows_after(0)], 64):
            for some in in_batches(_not_done(store, buckets, handles)):
                if crops := store.crops(some["id"].tolist())[0]:
                    packed = Packed.of(space, crops, 0, embed_again(crops, manifest.size, embedder))
                    each = [
                        (entry["row"].tobytes(), *pack_features(entry, parts))
                        for entry, parts in zip(packed.entries, packed.parts, strict=True)
                    ]
                    ids = [id_hash(crop.record.id) for crop in crops]
                    store.run_on(scripts.ADD_NEXT, ids, [features_field(space)], each, "replica")
            bar.advance(line, len(handles))


def _not_done(store: Store, buckets: set[Bucket], handles: Handles) -> Handles:
    places = {bucket: at for bucket, at in store.by_bucket(handles["id"].tolist()).items() if bucket in buckets}
    asked: dict[Bucket, list[Command]] = {
        bucket: [("VISMEMBER", bucket.next_vectors, handles[i].tobytes()) for i in at] for bucket, at in places.items()
    }
    replies = store.run(asked)
    return handles[[i for b, at in places.items() for i, done in zip(at, replies[b], strict=True) if not done]]
