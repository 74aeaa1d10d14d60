"""Galleries written by released versions. Add one for each new format, and never change one."""

import base64
import json
import shutil
from pathlib import Path

import pytest

from fusereid.schemas import Filter
from fusereid_server.gallery import records
from fusereid_server.gallery.adding import Upload, add, add_once
from fusereid_server.gallery.erasing import erase
from made_features import made_features
from made_gallery import answer, found, ids, made_bundle, opened

FORMATS = Path(__file__).with_name("formats")
STORED_IDENTITIES = ("5", "5", "6")


@pytest.fixture(params=sorted(FORMATS.iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path):
    """Each holds `made_features(4, 0)` as crops a to d, of which b was then erased.

    In those named `spelt`, the camera's name has a decomposed accent and the track is 7.0.
    From format 2 on they are linked, and d was split off.
    """
    if request.param.is_dir():
        return shutil.copytree(request.param, tmp_path / "gallery")
    node = request.getfixturevalue("node")
    for key, dumped in json.loads(request.param.read_text()).items():
        node.client.restore(key, 0, base64.b64decode(dumped))
    return node.url


def test_a_stored_gallery_opens_whole(stored, request):
    track = "7.0" if "spelt" in request.node.name else "t"
    with opened(stored) as gallery:
        wanted = {"cameras": ["Tür"], "person_id": "p", "track_id": track.removesuffix(".0")}
        (best,) = answer(gallery, made_features(4, 0)[2:3], top_k=1, **wanted).results
        assert (best.id, best.track_id, best.captured_at.isoformat()) == ("c", track, "2026-03-01T12:00:00+00:00")
        assert best.global_distance < 1e-3
        assert records.crop_of(gallery.store, "d")[1].image == b"image d"
        assert add(gallery, [Upload(b"image a", best.camera_id, best.captured_at, track, "p", "a")])
        assert ids(gallery) == ["a", "c", "d"]
        assert erase(gallery, Filter(**wanted), "test") == 3
        assert add_once(gallery, [Upload(b"image c", "door"), Upload(b"new", "door")]) == ["erased", "added"]


def test_links_and_corrections_are_read(stored, request):
    with opened(stored) as gallery:
        a, c, d = (records.record_of(gallery, name).identity_id for name in "acd")
        assert (a, c, d) == ((a, a, a) if "-1" in request.node.name else STORED_IDENTITIES)
        assert a is not None
        assert len(gallery.linking.links.rules.apart) == ("-1" not in request.node.name)


def test_a_gallery_from_before_models_were_kept_opens_without_its_model(stored, request):
    with opened(stored, made_bundle("next", 48) if "-1" in request.node.name else None) as gallery:
        assert sorted(found(gallery, b"image c")) == ids(gallery) == ["a", "c", "d"]
        assert answer(gallery, b"image c").model == ("next" if "-1" in request.node.name else "made")
