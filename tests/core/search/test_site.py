"""Camera correction and probabilities, on made features whose truth is known."""

import numpy as np
import pytest

from fusereid.model.calibration import Calibration
from fusereid.model.features import Features, unit
from fusereid.search.camera_looks import CameraLooks
from fusereid.search.probability import probability

CURVE = Calibration(intercept=20, slope=-25, gallery_size=1000, stranger=10)


def seen(people, cameras, look=0.6, noise=0.5):
    """A crop is its person, plus its camera's look at a strength of its own, plus noise."""
    source = np.random.default_rng(0)
    persons, looks = source.normal(size=(200, 3, 128)), source.normal(size=(9, 3, 128))
    strengths = look * source.uniform(0, 2, (len(people), 1, 1))
    vectors = persons[people] + strengths * looks[cameras] + noise * source.normal(size=(len(people), 3, 128))
    return Features(unit(vectors[:, 0]), unit(vectors[:, 1:]))


def right(vectors, people):
    cosines = vectors @ vectors.T - 2 * np.eye(len(vectors))
    return np.mean(people[cosines.argmax(1)] == people)


def test_taking_out_the_looks_puts_a_person_before_a_camera_without_knowing_the_querys():
    people, cameras = np.indices((150, 2)).reshape(2, -1)
    features = seen(people, cameras, look=1)
    corrected = CameraLooks.fit(features, cameras).remove(features)

    assert right(features.embeddings, people) < 0.6
    assert min(right(corrected.embeddings, people), right(corrected.parts[:, 1], people)) > 0.99


def test_what_varies_in_one_camera_alone_is_taken_out_though_it_leaves_the_mean_alone():
    people, cameras = np.indices((200, 2)).reshape(2, -1)
    source, plain = np.random.default_rng(1), seen(people, cameras, look=0)
    backgrounds = source.normal(size=(400, 3)) @ unit(source.normal(size=(3, 128))) * 0.6 * cameras[:, None]
    features = Features(unit(plain.embeddings + backgrounds), unit(plain.parts + backgrounds[:, None]))
    corrected = CameraLooks.fit(features, cameras).remove(features)
    assert right(features.embeddings, people) < 0.8
    assert min(right(corrected.embeddings, people), right(corrected.parts[:, 1], people)) > 0.99


@pytest.mark.parametrize("count", [1, 2, 8])
def test_cameras_that_differ_only_in_whom_they_saw_lose_no_more_than_their_means(count):
    people = np.arange(200).repeat(3)
    looks = CameraLooks.fit(seen(people, people % count, look=0), people % count)
    assert np.count_nonzero(np.linalg.norm(looks.embeddings[0], axis=1) > 0.01) == count


def test_a_camera_that_has_seen_few_people_is_left_alone_however_many_crops_it_has():
    people, cameras = np.r_[:100, np.full(500, 150), 151:156], np.repeat([0, 1, 2], [100, 500, 5])
    features = seen(people, cameras)
    assert CameraLooks.fit(features[100:], cameras[100:]) is None
    corrected = CameraLooks.fit(features, cameras).remove(features)
    assert (corrected.embeddings[100:] * features.embeddings[100:]).sum(1).min() > 0.9


def test_the_probe_shortlists_in_the_corrected_order():
    features = seen(np.arange(100), np.arange(100) % 2)
    looks = CameraLooks.fit(features, np.arange(100) % 2)
    corrected = looks.remove(features).embeddings
    assert np.corrcoef(features.embeddings @ looks.probe(corrected[0]), corrected @ corrected[0])[0, 1] > 0.98


def odds(distance, size, sampled, curve=CURVE):
    (chance,) = probability(curve, np.float32([distance]), size, np.float32(sampled))
    return chance / (1 - chance)


def test_probabilities_on_cases_worked_out_on_paper():
    assert odds(8, 1000, [10] * 180) == pytest.approx(1, rel=1e-3)  # 20 − 25 × 8 / 10
    assert odds(8, 100_000, [10] * 180) == pytest.approx(0.01, rel=1e-3)
    # Strangers at 8 count for 180 of 200 crops: 20 − 25 × 8 / 8.2.
    assert odds(8, 1000, [8] * 180) == pytest.approx(np.exp(-4.39), rel=1e-2)
    assert odds(8, 1000, [3] * 60 + [10] * 120) == pytest.approx(1, rel=1e-3)
    assert odds(3, 1000, [3] * 180) > 100


@pytest.mark.parametrize(("slope", "raised"), [(-12.5, 100**0.25), (-25, 10), (-100, 100)])
def test_a_small_gallery_raises_a_weak_models_odds_less_than_a_strong_ones(slope, raised):
    curve = Calibration(intercept=-0.8 * slope, slope=slope, gallery_size=1000, stranger=10)
    assert odds(8, 10, [10] * 10, curve) == pytest.approx(raised, rel=1e-2)
