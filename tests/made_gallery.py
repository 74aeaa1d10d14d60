"""A gallery under a made-up model, so that a test can say what each crop's features are."""

import hashlib
import tempfile
from contextlib import closing
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from fusereid.model.bundle import Bundle
from fusereid.model.features import Features, unit
from fusereid.schemas import Filter, QueryOptions, Record
from fusereid.search.legibility import ORDINARY
from fusereid_server.audit import Audit
from fusereid_server.embedding.model import Picture
from fusereid_server.gallery import records, reembedding
from fusereid_server.gallery.adding import Upload, add
from fusereid_server.gallery.gallery import Gallery
from fusereid_server.storage.index.shortlist import Indexing
from fusereid_server.storage.locations import is_redis, open_store
from fusereid_server.storage.sqlite.store import SqliteStore
from made_features import MANIFEST

_SHOWS = b"<shows>"
_BUNDLES = tempfile.TemporaryDirectory()


@cache
def made_bundle(fingerprint=MANIFEST.fingerprint, dimensions=MANIFEST.dimensions):
    folder = Path(tempfile.mkdtemp(dir=_BUNDLES.name))
    manifest = MANIFEST.model_copy(update={"fingerprint": fingerprint, "dimensions": dimensions})
    (folder / "manifest.json").write_text(manifest.model_dump_json())
    return Bundle.open(folder)


def showing(features):
    """For each crop, an image in which the first made-up model sees those features."""
    return [
        _SHOWS + row.tobytes() for row in np.hstack([features.embeddings, features.parts.reshape(len(features), -1)])
    ]


class MadeModel:
    """Any other image gets random features, which are the same each time."""

    def __init__(self, bundle):
        self.manifest, self.embedded, self.stand_ins = bundle.manifest, 0, None
        self.embedder = SimpleNamespace(
            batch_size=4, workers=1, embed=lambda crops, _: self.see([c.image for c in crops])
        )

    def close(self):
        pass

    def embed(self, pictures):
        return self.see([picture.data for picture in pictures])

    def study(self, pictures):
        return self.embed(pictures), [ORDINARY] * len(pictures)

    def see(self, images):
        self.embedded += len(images)
        embeddings, parts = np.hsplit(np.stack([self._values(image) for image in images]), [self.manifest.dimensions])
        return Features(unit(embeddings), unit(parts.reshape(len(images), self.manifest.parts, -1)))

    def _values(self, image):
        manifest = self.manifest
        if image.startswith(_SHOWS) and manifest.fingerprint == MANIFEST.fingerprint:
            return np.frombuffer(image.removeprefix(_SHOWS), np.float32)
        source = np.random.default_rng(list(hashlib.md5(manifest.fingerprint.encode() + image).digest()))
        return source.normal(size=manifest.dimensions + manifest.parts * manifest.part_dimensions)


def opened(location, given=..., exact_up_to=10**6, audit=None, **options):
    store, options = (
        open_store(str(location), Indexing(exact_up_to), create=True),
        {"shared": is_redis(str(location))} | options,
    )
    return closing(Gallery(store, MadeModel, Audit(audit), made_bundle() if given is ... else given, **options))


def reembed(location, bundle, model=None, back=False):
    with closing(open_store(str(location))) as store:
        reembedding.reembed(store, bundle, (model or MadeModel(bundle)).embedder, back)


def fill(gallery, features, name, **fields):
    """Their ids are the name and a number, and their camera is the name unless it is given."""
    fields = {"camera_id": name} | fields
    return add(gallery, [Upload(image, id=f"{name}{row}", **fields) for row, image in enumerate(showing(features))])


def answer(gallery, image, **options):
    image = showing(image)[0] if isinstance(image, Features) else image
    return gallery.following(lambda: gallery.searcher().query([Picture(image)], QueryOptions(**options)))


def found(gallery, image, **options):
    return [match.id for match in answer(gallery, image, **options).results]


def listed(gallery, **wanted):
    return [Record(**vars(each)) for each in records.page(gallery, Filter(**wanted), 0, 10**5).items]


def ids(gallery, **wanted):
    return [record.id for record in listed(gallery, **wanted)]


def rebuild(gallery):
    if isinstance(gallery.store, SqliteStore):
        gallery.store.memory[gallery.searcher().space].rebuild()
