"""Each step towards a probability, on cases worked out on paper."""

from dataclasses import replace

import numpy as np
import pytest

from fusereid.datasets.drawn import draw_person
from fusereid.model.calibration import Calibration
from fusereid.model.features import Features, unit
from fusereid.search.candidates import Candidates
from fusereid.search.crowd import Crowd
from fusereid.search.flaws import doubt, sameness, usual_sameness
from fusereid.search.legibility import legibility
from fusereid.search.probability import Evidence, log_odds

CURVE = Calibration(revision=2, intercept=20, slope=-25, gallery_size=10_000, stranger=10)
AXES = np.eye(64, dtype=np.float32)


@pytest.mark.parametrize(
    ("distance", "doubted", "size", "expected"),
    [
        (8, 0, 10_000, 0),  # 20 − 25 × 8 / 10
        (8, 0.1, 10_000, -2.5),
        (8, 0, 1_000_000, -np.log(100)),
        (8, 0, 100, np.log(10)),  # 25 × 0.02 × log(100)
        (8, 0, 0, np.log(10)),
        (0, 0, 100, 7.5),  # 25 × 0.3
        (0, 0.4, 100, -2.5),
    ],
)
def test_the_odds(distance, doubted, size, expected):
    assert log_odds(CURVE, Evidence(distance, doubted), size) == pytest.approx(expected)


@pytest.mark.parametrize(("slope", "raised"), [(-12.5, 100**0.25), (-25, 10), (-100, 100)])
def test_a_small_gallery_raises_a_weak_models_odds_less_than_a_strong_ones(slope, raised):
    curve = CURVE.model_copy(update={"intercept": -0.8 * slope, "slope": slope})
    assert np.exp(log_odds(curve, Evidence(8, 0), 100)) == pytest.approx(raised)


def test_a_released_curve_is_moved_out_by_the_usual_doubt_once():
    restated = Calibration.model_validate(CURVE.model_dump(exclude={"revision"}))
    assert log_odds(restated, Evidence(8, 0.02), 10_000) == pytest.approx(0)
    assert Calibration.model_validate_json(restated.model_dump_json()) == restated


def crops(*parts):
    return Features(unit(np.stack(parts).sum(1)), unit(np.stack(parts)))


def test_what_lies_on_every_part_or_makes_only_some_parts_match_is_doubted():
    clean, tinted, half = AXES[:4], AXES[:4] + AXES[9], AXES[[5, 6, 2, 3]]
    assert sameness(crops(clean, tinted).parts) == pytest.approx([0, 0.5], abs=1e-6)
    # Half of the pair is tinted: 0.85 × 0.25. The matching parts' cosines are 0, 0, 1 and 1: 0.5 × (0.5 − 0.1),
    # and 0.5 − 0.17 more.
    assert doubt(crops(clean), crops(clean, tinted, half), 0) == pytest.approx([0, 0.2125, 0.53], abs=1e-6)
    assert doubt(crops(clean), crops(clean), 0, fullness=0) == pytest.approx([0.12], abs=1e-6)
    assert doubt(crops(tinted), crops(tinted), 0.5) == pytest.approx([0], abs=1e-6)


def test_a_model_without_parts_doubts_nothing():
    features = Features(AXES[:3], np.ones((3, 1, 1), np.float32))
    assert doubt(features[:1], features, usual_sameness(features)).tolist() == [0, 0, 0]


def crowd(embeddings, spoilage=0, gallery=None, **known):
    sample = replace(Candidates.bare(Features(embeddings, embeddings[:, None])), **known)
    return Crowd.of(sample, embeddings, np.full(len(sample), spoilage), gallery or len(sample))


@pytest.mark.parametrize(
    ("shared", "options", "people"),
    [
        (0, {}, 4),
        (2, {}, 1),  # Each two have a cosine of 0.8.
        (2, {"spoilage": 0.4}, 4),
        (0, {"sightings": np.array([7, 7, 0, 0])}, 3),
        (0, {"people": np.array([7, 7, 7, 0])}, 2),
        (2, {"people": np.array([7, 7, 8, 8])}, 2),
    ],
)
def test_the_crowd_holds_each_person_once(shared, options, people):
    assert len(crowd(unit(AXES[:4] + shared * AXES[9]), **options).embeddings) == people


def test_a_persons_frames_add_little_to_the_size_and_a_lone_crop_stands_for_those_not_sampled():
    sample = AXES[np.r_[np.zeros(500, int), 1:11]]
    assert crowd(sample).size == pytest.approx(20 + 10)
    assert crowd(sample, gallery=51_000).size == pytest.approx(20 + 1000)


def test_likeness_is_the_median_strangers_and_more_among_lookalikes():
    assert crowd(AXES[:0]).likeness(AXES[0], 0) == crowd(AXES[[0] * 50]).likeness(AXES[0], 0) == 0
    # Strangers at 0.5. The ten that count are believed as 10 of 12.
    alike = unit(AXES[:12] + AXES[63])
    assert crowd(alike).likeness(unit(AXES[20] + AXES[63]), 0) == pytest.approx(0.5 * 10 / 12, abs=1e-5)
    assert crowd(alike).likeness(unit(AXES[20] + AXES[63]), 0.2) == pytest.approx(0.3 * 10 / 12, abs=1e-5)
    # Fifteen of 60 lie at 0.5, so the lookalikes' mean is 0.25, where it is usually 0.
    mixed = crowd(unit(AXES[:60] + AXES[63] * (np.arange(60) < 15)[:, None]))
    assert mixed.likeness(unit(AXES[61] + AXES[63]), 0) == pytest.approx(2 * 0.25 * 58 / 60, abs=1e-5)
    assert mixed.likeness(AXES[61], 0) == 0


def test_several_crops_are_as_legible_as_the_best():
    person = np.asarray(draw_person(1, 1))
    blank = np.zeros_like(person)
    assert (legibility(blank), max(map(legibility, [blank, person]))) == ((0, 0), (1, 1))


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0.85, 0.6), (0.7, 1, 0.7)])
def test_a_picture_in_one_hue_has_detail_and_no_fullness(tint):
    grey = np.asarray(draw_person(1, 1)).mean(2, keepdims=True)
    assert legibility((grey * tint).astype(np.uint8)) == (1, 0)


def test_a_picture_that_is_half_masked_has_detail_and_no_fullness():
    person = np.array(draw_person(1, 1))
    person[64:] = 120, 80, 50
    assert legibility(person) == (1, 0)


def test_a_picture_through_a_railing_has_detail_and_no_fullness():
    person = np.array(draw_person(1, 1))
    person[:, np.arange(64) % 13 < 3] = 20
    assert legibility(person) == (1, 0)
