"""`match_probability` on spoilt crops and repeated frames."""

import numpy as np
import pytest

from flaws import FLAWS, Seen, ask, saved, store
from fusereid.datasets.drawn import draw_person, drawn_jpeg
from fusereid.model.calibration import Calibration
from fusereid.search.legibility import Legibility
from fusereid_server.embedding.model import Picture
from harness import post
from made_features import made_features
from made_gallery import opened, showing

SOUGHT = 3
PERSON = np.asarray(draw_person(SOUGHT, 0))
NOISE = np.random.default_rng(0).normal(size=PERSON.shape)
TOO_LITTLE = {
    "blank": np.full_like(PERSON, 128),
    "floor": np.linspace(90, 150, 128)[:, None, None] + 8 * NOISE,
    "upright sliver": PERSON[:, 31:33],
    "flat sliver": PERSON[60:62],
    "near-black": PERSON * 0.04 + NOISE,
    "noise": 128 + 60 * NOISE,
}


def people(numbers):
    return [Seen(np.asarray(draw_person(number, number % 3)), f"c{number % 3}", str(number)) for number in numbers]


def chances(http, image, **fields):
    results = post(http, "/query", image, **fields).raise_for_status().json()["results"]
    return {result["id"]: result["match_probability"] for result in results}


def test_strangers_who_share_a_flaw_do_not_match(http):
    store(http, people(range(100, 140)))
    spoilt, absent, highest = people(range(200, 208)), people(range(300, 306)), {}
    for flaw in ("grey, dim and noisy", "glare", "coloured light", "heavy blur", "narrow band", "fog", "pixelation"):
        store(http, spoilt, flaw)
        highest[flaw] = ask(http, absent, flaw)[0].max()
    assert {flaw: chance for flaw, chance in highest.items() if chance >= 0.9} == {}
    assert min(chances(http, drawn_jpeg(person, 5), top_k=1).popitem()[1] for person in (100, 101, 102)) > 0.9


@pytest.mark.parametrize("kind", TOO_LITTLE)
def test_a_crop_that_shows_too_little_does_not_even_match_its_copy(http, kind):
    image = saved(TOO_LITTLE[kind])
    assert post(http, "/compare", image, image).json()["match_probability"] < 0.5
    post(http, "/gallery", image, camera_id="c", id="copy").raise_for_status()
    assert chances(http, image)["copy"] < 0.5


def test_an_ordinary_crop_matches_its_copy(http):
    assert post(http, "/compare", saved(PERSON), saved(PERSON)).json()["match_probability"] > 0.9


@pytest.mark.parametrize(("others", "track"), [(0, ""), (2, ""), (2, "t"), (30, "")])
def test_a_persons_neighbouring_frames_do_not_lower_his_probability(http, others, track):
    store(http, people(range(100, 100 + others)))
    post(http, "/gallery", drawn_jpeg(SOUGHT, 0), camera_id="c0", id="first", track_id=track).raise_for_status()
    before = chances(http, drawn_jpeg(SOUGHT, 5))["first"]
    frames = [drawn_jpeg(SOUGHT, 0, shot) for shot in range(1, 61)]
    post(http, "/gallery", *frames, camera_id="c0", track_id=track).raise_for_status()
    assert chances(http, drawn_jpeg(SOUGHT, 5), top_k=100)["first"] >= before - 0.01 > 0.9


def test_filters_and_grouping_leave_each_probability_as_it_was(http):
    store(http, people(range(12)))
    store(http, people(range(20, 32)), "grey", track_id="t")
    for image in (drawn_jpeg(SOUGHT, 5), FLAWS["grey"](PERSON, None)):
        whole = chances(http, image, top_k=100)
        for fields in ({"cameras": "c0"}, {"track_id": "t"}, {"group_by": "track"}):
            some = chances(http, image, **fields)
            assert len(some) >= 8
            assert some == pytest.approx({name: whole[name] for name in some}, abs=1e-4)


def test_a_comparison_is_doubted_for_what_either_picture_lacks(tmp_path):
    crop = showing(made_features(1, 0))[0]

    def compared(*legibility):
        model.study = lambda pictures: (model.embed(pictures), list(legibility))
        return gallery.searcher().compare([Picture(crop)] * 2).match_probability

    with opened(tmp_path / "gallery") as gallery:
        model = gallery.searcher().model
        curve = Calibration(revision=2, intercept=20, slope=-25, gallery_size=100, stranger=10)
        model.manifest = model.manifest.model_copy(update={"calibration": curve})
        faint, grey, both = Legibility(0.9, 1), Legibility(1, 0), Legibility(0.9, 0)
        assert compared(faint, grey) == compared(both, both) < compared(faint, faint)
