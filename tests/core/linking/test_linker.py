import numpy as np
import pytest

from fusereid.linking import linker, recent
from fusereid.linking.context import Context
from fusereid.linking.corrections import Correction, Rules
from fusereid.linking.merging import highest, inherit, starting_within
from fusereid.linking.travel import Spans
from fusereid.search.candidates import Candidates
from fusereid_training.evaluation.metrics import b_cubed
from made_site import START, Scene, Shot, features_of, partition, shuffled, stay, walks


def f1(scene):
    precision, recall = b_cubed(scene.roll.identities, scene.who)
    return 2 * precision * recall / (precision + recall)


def ranked(scene, shot, top_k=10, seen=False, noise=0.4):
    """Places among the shots, as the server would order them."""
    query, roll = features_of([shot], noise, seed=5), scene.roll
    time = np.array([START + (shot.time or 0)])
    context = Context.of(scene.linker.recent, query, Spans(np.array([shot.camera]), time, time) if seen else None)
    nearest = np.argsort(-scene.features.embeddings @ query.embeddings[0])[:100]
    rows = np.union1d(nearest, context.leads(roll, top_k)["row"] - 1)
    candidates = Candidates(scene.features[rows], 0 * rows, roll.sightings[rows], 0 * rows)
    found = scene.site.rank(scene.site.ask(query), candidates)
    return rows[found.ranking.order[context.judge(scene.site, found)[0].argsort()]][:top_k]


def test_ids_go_where_most_of_their_crops_went_and_none_is_used_twice():
    ids, unused = inherit(np.array([0, 0, 2, 3, 3, 5]), np.array([7, 8, 8, 7, 7, 0]), np.array([1, 5, 1, 1, 1, 1]), 20)
    assert (ids.tolist(), unused) == ([8, 8, 20, 7, 7, 21], 22)


@pytest.mark.parametrize("length", [3, 100, 5003])
def test_the_highest_values_are_those_that_sorting_finds(length):
    values = np.random.default_rng(0).normal(size=(4, length)).astype(np.float32)
    values[0, -1] = 9
    assert np.array_equal(np.sort(highest(values, 7)), np.sort(np.argsort(-values)[:, :7]))


def test_the_pairs_within_a_span_are_those_that_brute_force_finds():
    source = np.random.default_rng(0)
    cameras, starts = source.integers(3, size=60), source.uniform(0, 50, 60)
    ends = starts + source.uniform(0, 8, 60)
    expected = (cameras == cameras[:, None]) & (starts > starts[:, None]) & (starts <= ends[:, None])
    assert set(zip(*starting_within(cameras, starts, ends, 60), strict=True)) == set(
        zip(*expected.nonzero(), strict=True)
    )


@pytest.mark.parametrize("at_once", [None, 40])
def test_a_site_is_linked_in_any_order_and_its_routes_are_learnt(at_once):
    scene = Scene(shuffled(walks(60)), at_once=at_once)
    assert partition(scene.roll.identities) == partition(scene.who)
    routes = {route[:2]: route.seconds for route in scene.linker.recent.travel.routes}
    assert routes == pytest.approx({(1, 2): 40, (2, 3): 40, (1, 3): 80}, abs=5)
    assert scene.linker.pending() == 0


@pytest.mark.parametrize("travel", [0, 40, -3600], ids=["overlapping", "apart", "a clock is off"])
def test_times_link_people_whose_looks_alone_would_not(travel):
    shots = shuffled(walks(250, travel=travel, frames=2))
    timed, untimed = (Scene(each, noise=1.1) for each in (shots, [shot._replace(time=None) for shot in shots]))
    assert f1(timed) > max(85, f1(untimed) + 5)


def test_times_that_mean_nothing_are_not_learnt():
    source = np.random.default_rng(0)
    scene = Scene([shot._replace(time=source.uniform(0, 5000)) for shot in walks(150, frames=2)])
    assert not scene.linker.recent.travel.routes
    assert f1(scene) > 99


def test_hundreds_of_cameras_and_return_visits():
    shots = [
        shot._replace(camera=1 + (7 * shot.who + shot.camera + 50 * day) % 300, time=shot.time + 86400 * day)
        for day in range(2)
        for shot in walks(200, frames=2)
    ]
    scene = Scene(shuffled(shots))
    assert f1(scene) > 99
    assert scene.linker.recent.metric.links > 1000


def test_three_people_with_hundreds_of_sightings_each_are_three():
    scene = Scene(
        shuffled([Shot(who, camera, None) for who in range(3) for camera in (1, 2) for _ in range(150)]), 0.3, 200
    )
    assert partition(scene.roll.identities) == partition(scene.who)


def test_ids_stay_as_the_site_grows_and_new_crops_are_all_that_is_read():
    early, late = walks(150), walks(5, first=150) + stay(3, 1, 9000, 3)
    scene = Scene(early)
    before, scene.read = scene.roll.identities.copy(), 0
    grown = Scene(early + late)
    scene.features = grown.features
    scene.linker.add(grown.headers[len(early) :])
    assert scene.linker.pending() == len(late)
    scene.settle()
    assert np.array_equal(scene.roll.identities[: len(early)], before)
    assert partition(scene.roll.identities) == partition(grown.who)
    assert scene.read < 4 * len(late)


def test_sightings_past_the_horizon_keep_their_identities(monkeypatch):
    for module in (recent, linker):
        monkeypatch.setattr(module, "HORIZON", 30)
    scene = Scene(sorted(walks(60, every=200), key=lambda shot: shot.time), at_once=20)
    assert len(scene.linker.recent.slots) == 30
    assert partition(scene.roll.identities) == partition(scene.who)


def test_an_erased_person_leaves_no_vector_behind():
    scene = Scene(walks(100))
    look = scene.linker.recent.metric(scene.features.embeddings[scene.who == 7].sum(0))
    assert (scene.linker.recent.smoothed @ look).max() > 0.8
    scene.linker.remove(1 + np.flatnonzero(scene.who == 7))
    scene.linker.work()
    known = scene.linker.recent
    assert (
        max((each @ look).max() for each in (known.smoothed, known.vectors, known.metric(known.looks[known.used()])))
        < 0.5
    )
    assert len(known.slots) == np.count_nonzero(known.looks.any(1)) == 297


def test_a_later_correction_overrules_an_earlier_one_as_far_as_they_disagree():
    def rows(*numbers):
        return np.array(numbers)

    said = [Correction("merge", rows(1, 2, 3, 4)), Correction("split", rows(3, 4), rows(1, 2))]
    said += [Correction("reject", rows(4), rows(3)), Correction("merge", rows(1, 2, 3))]
    together, apart = Rules().then(said).among(rows(1, 2, 3, 4), rows(1, 2, 3, 4))
    assert set(map(frozenset, zip(*together, strict=True))) == {frozenset((1, 2)), frozenset((2, 3))}
    assert set(map(frozenset, zip(*apart, strict=True))) == {frozenset((4, other)) for other in (1, 2, 3)}


def test_the_querys_time_tells_twins_apart_and_a_wrong_time_does_no_harm():
    twins = [*stay(500, 2, 1000, 3), *stay(501, 2, 3000, 3, looks_like=500)]
    scene = Scene(walks(250) + twins)
    for who, time in ((500, 960), (501, 2960)):
        assert scene.who[ranked(scene, Shot(who, 1, time, looks_like=500), 3, seen=True)].tolist() == [who] * 3
    assert all(scene.who[ranked(scene, Shot(who, 1, 2000), 1, seen=True)] == who for who in range(50))


def test_hundreds_of_frames_do_not_push_a_persons_other_cameras_out_of_reach():
    scene = Scene(walks(20) + stay(3, 9, 5000, 600, 0.1, track=1), noise=0.5)
    scene.features.embeddings[-600:] = features_of([Shot(3, 9, 0)] * 600, 0.05).embeddings
    first = ranked(scene, Shot(3, 9, None), 12, noise=0.05)
    assert set(scene.who[first]) == {3}
    assert set(scene.headers["camera"][first]) == {1, 2, 3, 9}
