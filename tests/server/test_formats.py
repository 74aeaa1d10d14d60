"""Galleries written by released versions. Add one for each new format, and never change one."""

import base64
import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from fusereid.schemas import Filter, QueryOptions
from fusereid_server.gallery.crops import Upload
from fusereid_server.gallery.embedded.gallery import EmbeddedGallery
from fusereid_server.gallery.redis.gallery import RedisGallery
from made_features import MANIFEST, made_features

FORMATS = Path(__file__).with_name("formats")


def check(gallery):
    """Each holds `made_features(4, 0)` as crops a to d, of which b was then erased."""
    (best,) = gallery.query(made_features(4, 0)[2:3], QueryOptions(top_k=1, cameras=["Tür"], person_id="p"))
    assert (best.id, best.track_id, best.captured_at.isoformat()) == ("c", "t", "2026-03-01T12:00:00+00:00")
    assert best.global_distance < 1e-3
    assert gallery.get("d").image == b"image d"
    assert gallery.add([Upload(b"image a", "Tür", best.captured_at, "t", "p", "a")], made_features(1, 0))
    assert [record.id for record in gallery.page(Filter(), 0, 9).items] == ["a", "c", "d"]
    assert gallery.erase(Filter(person_id="p")) == 3


@pytest.mark.parametrize("stored", sorted(FORMATS.glob("gallery-*")), ids=lambda path: path.name)
def test_a_stored_folder_opens_whole(stored, tmp_path):
    with closing(EmbeddedGallery(shutil.copytree(stored, tmp_path / "gallery"), MANIFEST)) as gallery:
        check(gallery)


@pytest.mark.parametrize("stored", sorted(FORMATS.glob("redis-*.json")), ids=lambda path: path.name)
def test_a_gallery_in_redis_opens_whole(stored, node):
    for key, dumped in json.loads(stored.read_text()).items():
        node.client.restore(key, 0, base64.b64decode(dumped))
    with closing(RedisGallery(node.url, MANIFEST)) as gallery:
        check(gallery)
