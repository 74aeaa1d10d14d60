import numpy as np
import pytest

from fusereid.datasets.drawn import drawn_jpeg
from harness import post
from saved_pictures import CLEAN, GREY_FORMS, SAVED_FORMS, save

pytestmark = pytest.mark.both_back_ends
START = 1_772_366_400  # 2026-03-01T12:00:00Z
QUERY = drawn_jpeg(3, 5)


@pytest.fixture
def site(http):
    """Eight people, each on a track of two crops in each of three cameras, an hour apart."""
    for camera in range(3):
        shots = [(person, shot) for person in range(8) for shot in range(2)]
        post(
            http,
            "/gallery",
            *(drawn_jpeg(person, camera, shot) for person, shot in shots),
            camera_id=f"c{camera}",
            captured_at=START + 3600 * camera,
            id=[f"{person}-{camera}-{shot}" for person, shot in shots],
            track_id=[person for person, _ in shots],
            person_id=[f"p{person}" if person < 6 else "" for person, _ in shots],
        ).raise_for_status()
    return lambda *images, **fields: (
        post(http, "/query", *images or [QUERY], **fields).raise_for_status().json()["results"]
    )


def column(results, name):
    return [result[name] for result in results]


def test_the_right_person_comes_first_with_every_field(site, shipped):
    results = site()
    best = results[0]
    assert len(results) == 10
    assert column(results, "person_id")[:4] == ["p3"] * 4
    assert column(results, "distance") == sorted(column(results, "distance"))
    assert best["distance"] == pytest.approx(
        best["global_distance"] + shipped.manifest.aligned_weight * best["local_distance"]
    )
    assert 1 >= best["match_probability"] > results[-1]["match_probability"] >= 0
    assert (best["track_id"], best["captured_at"][:10]) == ("3", "2026-03-01")


def test_without_the_re_rank_the_order_is_the_global_one(site):
    results = site(rerank=False, top_k=1000)
    assert len(results) == 48
    assert column(results, "distance") == sorted(column(results, "global_distance"))


@pytest.mark.parametrize(
    ("fields", "cameras"),
    [
        ({"camera_id": "c1"}, {"c0", "c1", "c2"}),
        ({"cameras": "c1"}, {"c1"}),
        ({"cameras": ["c0", "c2"]}, {"c0", "c2"}),
        ({"exclude_cameras": "c0, c2"}, {"c1"}),
        ({"since": "2026-03-01T14:00:00+01:00"}, {"c1", "c2"}),
        ({"since": START + 1, "until": START + 3600}, {"c1"}),
        ({"cameras": "c1", "until": START}, set()),
        ({"cameras": "' OR 1=1 --"}, set()),
    ],
)
def test_a_filter_returns_the_best_matches_inside_it(site, fields, cameras):
    expected = [result["id"] for result in site(top_k=1000) if result["camera_id"] in cameras]
    assert column(site(top_k=1000, **fields), "id") == expected


def test_grouping_keeps_the_best_crop_of_each_track_or_person(site):
    everything = site(top_k=1000)
    tracks = {(result["camera_id"], result["track_id"]): result["id"] for result in reversed(everything)}
    people = site(group_by="person", top_k=1000)

    assert set(column(site(group_by="track", top_k=1000), "id")) == set(tracks.values())
    assert len(people) == 6 + 12  # Unlabelled crops stand alone.
    assert people[0] == everything[0]


def test_several_crops_are_one_query(site, http):
    track = [drawn_jpeg(5, 7, shot) for shot in range(3)]
    best = site(*track)[0]
    stored = http.get(f"/gallery/{best['id']}/image").content
    *vectors, target = column(post(http, "/embed", *track, stored).json()["items"], "embedding")
    mean = np.sum(vectors, 0)

    assert best["person_id"] == "p5"
    assert best["global_distance"] == pytest.approx(np.linalg.norm(mean / np.linalg.norm(mean) - target), abs=0.01)


def test_min_probability_cuts_the_list(site):
    results = site()
    between = (results[2]["match_probability"] + results[3]["match_probability"]) / 2
    assert site(min_probability=between) == results[:3]


def test_someone_who_is_not_there_gets_no_confident_match(site):
    assert site(min_probability=0.9)[0]["person_id"] == "p3"
    assert [site(drawn_jpeg(person, 5), min_probability=0.9) for person in range(50, 110)].count([]) >= 54


def test_compare_says_what_a_query_says(site, http):
    best = site()[0]
    comparison = post(http, "/compare", QUERY, http.get(f"/gallery/{best['id']}/image").content).json()
    for name in ("distance", "global_distance", "local_distance", "match_probability"):
        assert comparison[name] == pytest.approx(best[name], abs=2e-3)
    assert (comparison["path"][0], comparison["path"][-1], len(comparison["path"])) == ([0, 0], [5, 5], 11)


def test_a_crop_ranks_like_the_clean_one_however_it_was_saved(site, http):
    grey = save(CLEAN.convert("L"), "BMP")
    post(http, "/gallery", grey, camera_id="c", id="grey").raise_for_status()
    found = {name: site(data)[0]["id"] for name, data in (SAVED_FORMS | GREY_FORMS).items()}
    assert found == dict.fromkeys(SAVED_FORMS, "3-0-0") | dict.fromkeys(GREY_FORMS, "grey")


def test_expansion_reorders_and_leaves_each_probability_as_it_was(site):
    plain, expanded = site(top_k=1000), site(top_k=1000, expand=3)
    chances = [{match["id"]: match["match_probability"] for match in each} for each in (plain, expanded)]
    assert column(expanded, "person_id")[:6] == ["p3"] * 6
    assert expanded[1]["distance"] < plain[1]["distance"]
    assert chances[1] == pytest.approx(chances[0], abs=1e-5)


def test_an_empty_gallery_gives_no_results(http, shipped):
    assert post(http, "/query", QUERY).json() == {"model": shipped.manifest.fingerprint, "results": []}


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("/query", {"top_k": 1001}, "top_k"),
        ("/query", {"top_k": [1, 2]}, "given 2 times"),
        ("/query", {"camera": "c1"}, "camera: unknown field"),
        ("/query", {"since": "2026-03-01 12:00"}, "ambiguous"),
        ("/query", {"since": START, "until": START - 1}, "later than until"),
        ("/query", {"min_probability": "nan"}, "min_probability"),
        ("/query", {"person_id": ""}, "person_id is empty"),
        ("/query?top_k=3", {}, "no query string"),
        ("/compare", {}, "at least 2"),
    ],
)
def test_a_doubtful_request_is_refused_with_its_cause(http, path, fields, cause):
    reply = post(http, path, QUERY, **fields)
    assert (reply.status_code, reply.json()["error"]) == (422, "invalid_request")
    assert cause in reply.json()["message"]
