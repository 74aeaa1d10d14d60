import numpy as np
import pytest

from fusereid.linking.visitors import visitors
from made_site import Scene, Shot, partition, shuffled, stay

ARRIVALS = {"at once": (list, None), "live": (list, 7), "shuffled": (shuffled, 11)}


@pytest.fixture(params=ARRIVALS.values(), ids=ARRIVALS)
def scene(request):
    order, at_once = request.param
    return lambda shots: Scene(order(sorted(shots, key=lambda shot: shot.time or 0)), at_once=at_once)


def by_person(scene):
    return partition(scene.who)


def test_people_in_view_together_get_a_sighting_each_with_no_track_ids(scene):
    found = scene([shot for who in range(4) for shot in stay(who, 1, who, 20)])
    assert partition(found.roll.sightings) == by_person(found)


def test_tracks_that_swap_people_are_cut_and_joined_again(scene):
    shots = stay(1, 1, 0, 20, track=7) + stay(1, 1, 10, 20, track=8) + stay(2, 1, 0, 20, track=8)
    found = scene(shots + stay(2, 1, 10, 20, track=7))
    assert partition(found.roll.sightings) == partition(found.roll.identities) == by_person(found)


def test_a_track_id_that_is_used_again_starts_a_new_sighting(scene):
    found = scene(stay(1, 1, 0, 6, track=7) + stay(1, 1, 600, 6, track=7) + stay(2, 1, 604, 6, track=7))
    assert len(set(found.roll.sightings)) == 3
    assert partition(found.roll.identities) == by_person(found)


def test_a_stray_crop_stays_in_its_track_and_does_not_decide_its_look(scene):
    shots = stay(1, 1, 0, 9, track=7)
    shots[4] = shots[4]._replace(looks_like=2)
    found = scene(shots + stay(2, 2, 50, 6) + stay(1, 2, 200, 6))
    assert partition(found.roll.identities) == by_person(found)
    stray = 1 + next(place for place, shot in enumerate(found.shots) if shot.looks_like)
    assert stray not in found.linker.recent.facts["exemplars"][:, 0]


def test_twins_on_two_tracks_at_once_are_never_one_person(scene):
    twins = stay(1, 1, 0, 8, track=1) + stay(2, 1, 0.2, 8, track=2, looks_like=1)
    found = scene(twins + stay(1, 2, 60, 8, track=1))
    first, second = (found.roll.identities[(found.who == who) & (found.headers["camera"] == 1)] for who in (1, 2))
    assert len(set(first)) == len(set(second)) == 1
    assert first[0] != second[0]


def test_twins_with_different_labels_are_never_one_person_and_one_label_always_is(scene):
    shots = stay(1, 1, 0, 4, person=11) + stay(2, 1, 2, 4, person=12, looks_like=1)
    found = scene(shots + stay(1, 2, 900, 4, person=11, looks_like=5))
    assert partition(found.roll.identities) == by_person(found)


@pytest.mark.parametrize("time", [None, 0], ids=["no time", "one time for the folder"])
@pytest.mark.parametrize("tracked", [False, True])
def test_a_time_that_says_nothing_keeps_nobody_apart(time, tracked):
    shots = [Shot(who, 1, time, tracked * (1 + 2 * who + shot // 3)) for who in range(10) for shot in range(6)]
    found = Scene(shuffled(shots))
    assert not found.roll.timed.any()
    assert partition(found.roll.identities) == by_person(found)


def test_a_clock_that_counts_whole_seconds_still_tells_twins_apart():
    shots = stay(1, 1, 0, 20, 0.2, track=1) + stay(2, 1, 0, 20, 0.2, track=2, looks_like=1)
    found = Scene([shot._replace(time=int(shot.time)) for shot in shots])
    assert partition(found.roll.identities) == by_person(found)


def test_a_fragment_is_no_visitor_unless_everyone_is_seen_that_little():
    crowded = Scene([*(shot for who in range(3) for shot in stay(who, 1, 0, 30)), Shot(9, 1, 5), Shot(8, 1, 7, 0, 4)])
    counted = np.isin(crowded.roll.identities, visitors(crowded.roll, crowded.linker.links.rules))
    assert set(crowded.who[counted]) == {0, 1, 2, 8}
    sparse = Scene([Shot(who, 1, 100 * who) for who in range(12)])
    assert len(visitors(sparse.roll, sparse.linker.links.rules)) == 12


def test_a_loiterer_costs_no_more_to_follow_as_his_sighting_grows():
    short, long = (Scene(stay(1, 1, 0, count, 0.1, track=1), at_once=50) for count in (1000, 4000))
    assert len(set(long.roll.sightings)) == 1
    assert long.read < 4.5 * short.read
