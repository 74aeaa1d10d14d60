"""Galleries written by released versions. Add a folder for each new format, and never change one."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest

from fusereid.schemas import Filter, QueryOptions
from fusereid_server.gallery.crops import Upload
from fusereid_server.gallery.embedded.gallery import EmbeddedGallery
from made_features import MANIFEST, made_features


@pytest.mark.parametrize("stored", sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda path: path.name)
def test_a_stored_gallery_opens_whole(stored, tmp_path):
    """Each holds `made_features(4, 0)` as crops a to d, of which b was then erased."""
    with closing(EmbeddedGallery(shutil.copytree(stored, tmp_path / "gallery"), MANIFEST)) as gallery:
        (best,) = gallery.query(made_features(4, 0)[2:3], QueryOptions(top_k=1, cameras=["Tür"], person_id="p"))
        assert (best.id, best.track_id, best.captured_at.isoformat()) == ("c", "t", "2026-03-01T12:00:00+00:00")
        assert best.global_distance < 1e-3
        assert gallery.get("d").image == b"image d"
        assert gallery.add([Upload(b"image a", "Tür", best.captured_at, "t", "p", "a")], made_features(1, 0))
        assert [record.id for record in gallery.page(Filter(), 0, 9).items] == ["a", "c", "d"]
