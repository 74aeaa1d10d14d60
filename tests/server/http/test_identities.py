import csv
import io
import json

import pytest

from fusereid.datasets.drawn import drawn_jpeg
from harness import Server, all_records, post, wait_for_links

pytestmark = pytest.mark.both_back_ends
START = 1_772_366_400  # 2026-03-01T12:00:00Z
PEOPLE = range(6)


def walk_in(http, people=PEOPLE):
    """Each passes three cameras, a minute apart, for three crops. An id is person-camera-shot."""
    shots = [(person, camera, shot) for shot in range(3) for camera in range(3) for person in people]
    post(
        http,
        "/gallery",
        *(drawn_jpeg(*shot) for shot in shots),
        camera_id=[f"c{camera}" for _, camera, _ in shots],
        captured_at=[START + 600 * person + 60 * camera + shot for person, camera, shot in shots],
        id=["-".join(map(str, shot)) for shot in shots],
    ).raise_for_status()


@pytest.fixture
def site(http):
    walk_in(http)
    return http


def got(reply):
    assert reply.is_success, reply.text
    return reply.json()


def of(http, crop_id, link="identity_id"):
    return got(http.get(f"/gallery/{crop_id}"))[link]


def test_who_came_and_where_they_went(site):
    listing = got(site.get("/identities"))
    assert (listing["total"], listing["next"]) == (6, None)
    journey = got(site.get(f"/identities/{of(site, '2-1-0')}"))
    sightings = journey.pop("sightings")
    assert journey in listing["items"]
    assert journey | {"id": ""} == {
        "id": "",
        "person_id": None,
        "first": "2026-03-01T12:20:00Z",
        "last": "2026-03-01T12:22:02Z",
        "cameras": ["c0", "c1", "c2"],
        "crops": 9,
    }
    assert [(each["camera_id"], each["crops"], each["crop_id"][:4], each["last"][14:]) for each in sightings] == [
        (f"c{camera}", 3, f"2-{camera}-", f"2{camera}:02Z") for camera in range(3)
    ]
    assert {record["id"][0] for record in all_records(site, identity_id=journey["id"])} == {"2"}
    assert got(site.get("/stats"))["learnt"].items() >= {"identities": 6, "sightings": 18, "linking": True}.items()
    assert got(site.get("/healthz"))["pending"] == 0


def test_identities_are_counted_by_camera_and_period_and_paged(site):
    assert (
        got(site.get("/identities", params={"cameras": "c1", "since": START + 600, "until": START + 1830}))["total"]
        == 2
    )
    first = got(site.get("/identities", params={"limit": 4}))
    rest = got(site.get("/identities", params={"limit": 4, "after": first["next"]}))
    assert first["items"] + rest["items"] == got(site.get("/identities"))["items"]
    assert (len(rest["items"]), rest["next"]) == (2, None)


def test_a_stray_is_listed_only_when_asked_for(site):
    post(site, "/gallery", drawn_jpeg(77, 0), camera_id="c0", captured_at=START - 500).raise_for_status()
    assert [got(site.get("/identities", params={"strays": strays}))["total"] for strays in (False, True)] == [6, 7]


def test_a_label_goes_on_every_crop_and_stays_text_in_a_spreadsheet(site):
    identity = of(site, "1-0-0")
    assert got(site.patch(f"/identities/{identity}", json={"person_id": "=Zoë()"}))["person_id"] == "=Zoë()"
    assert len(all_records(site, person_id="=Zoë()")) == 9
    for path, count in (("/identities", 6), (f"/identities/{identity}", 3)):
        rows = list(csv.DictReader(io.StringIO(site.get(path, params={"format": "csv"}).content.decode("utf-8-sig"))))
        assert (len(rows), {row["person_id"] for row in rows} - {""}) == (count, {"'=Zoë()"})
    post(site, "/gallery", drawn_jpeg(1, 1, 7), camera_id="c1", captured_at=START + 9000, id="later").raise_for_status()
    assert (of(site, "later"), of(site, "later", "person_id")) == (identity, None)


def test_a_query_may_name_a_crop_or_an_identity_and_group_its_answer(site):
    def ask(**fields):
        return got(site.post("/query", data=fields))["results"]

    assert ask(crop_id="4-1-2")[0]["id"] == "4-1-2"
    assert sorted(each["id"][:3] for each in ask(crop_id="4-1-2", group_by="sighting", top_k=3)) == [
        "4-0",
        "4-1",
        "4-2",
    ]
    people = ask(like_identity=of(site, "4-1-2"), group_by="identity")
    assert (people[0]["id"][0], sorted(each["id"][0] for each in people)) == ("4", list("012345"))
    assert {each["id"][0] for each in ask(crop_id="4-1-2", identity_id=of(site, "3-0-0"))} == {"3"}
    assert site.post("/query", data={"crop_id": "nobody"}).status_code == 404
    assert "one of" in post(site, "/query", drawn_jpeg(1, 1), crop_id="4-1-2").json()["message"]


def test_corrections_take_effect_at_once_and_outlast_new_crops(site):
    merged = got(site.post(f"/identities/{of(site, '0-0-0')}/merge", json={"identities": [of(site, "1-0-0")]}))
    assert merged["crops"] == 18
    away = got(
        site.post(f"/identities/{of(site, '2-0-0')}/split", json={"sightings": [of(site, "2-2-0", "sighting_id")]})
    )
    assert (away["cameras"], away["id"]) == (["c2"], of(site, "2-2-0"))
    left = got(site.post(f"/identities/{of(site, '3-0-0')}/reject", json={"crops": ["3-1-1"]}))
    assert left["crops"] == 8
    walk_in(site, range(6, 20))
    assert of(site, "0-2-2") == of(site, "1-2-2") == merged["id"]
    assert of(site, "2-2-1") != of(site, "2-1-1")
    assert of(site, "3-1-1") != of(site, "3-1-0") == left["id"]
    like = got(site.post("/query", data={"like_identity": left["id"], "top_k": 200}))["results"]
    assert "3-1-1" not in {each["id"] for each in like}


@pytest.mark.parametrize(
    ("how", "choice", "status", "words"),
    [
        ("merge", {}, 422, "give identities"),
        ("merge", {"sightings": ["999999999"]}, 404, "no sighting"),
        ("merge", {"crops": ["1-1-0"]}, 409, "different person_ids"),
        ("split", {"crops": ["1-0-0"]}, 422, "only what is in"),
        ("reject", {"crops": [f"0-{c}-{s}" for c in range(3) for s in range(3)]}, 422, "whole identity"),
    ],
)
def test_a_correction_that_cannot_hold_says_why_and_changes_nothing(site, how, choice, status, words):
    for person in "01":
        got(site.patch(f"/gallery/{person}-1-1", json={"person_id": person}))
    before = got(site.get("/identities"))
    reply = site.post(f"/identities/{of(site, '0-0-0')}/{how}", json=choice)
    assert (reply.status_code, words in reply.json()["message"], got(site.get("/identities"))) == (status, True, before)


def test_erasing_reviewed_sightings_lists_what_remains_of_the_person(site):
    identity = of(site, "5-0-0")
    ids = [each["id"] for each in got(site.get(f"/identities/{identity}"))["sightings"]]
    outcome = got(site.delete("/sightings", params={"ids": f"{ids[0]},{ids[1]},999999999"}))
    assert (outcome["erased"], outcome["unknown"], outcome["near_misses"][0]["sighting_id"]) == (
        6,
        ["999999999"],
        ids[2],
    )
    assert got(site.get(f"/identities/{identity}"))["crops"] == 3
    for expected in (3, 0):
        assert got(site.delete("/gallery", params={"identity_id": identity}))["erased"] == expected
    assert (site.get(f"/identities/{identity}").status_code, len(all_records(site))) == (404, 45)


def test_a_large_gallery_is_linked_in_the_background(http):
    for start in range(0, 60, 20):
        walk_in(http, range(start, start + 20))
    wait_for_links(http, 30)
    assert all(record["identity_id"] for record in all_records(http, links=True))
    assert got(http.get("/identities"))["total"] in (59, 60)  # Two of the drawn people dress alike.
    routes = got(http.get("/stats"))["learnt"]["routes"]
    assert {(each["origin"], each["destination"]): each["seconds"] for each in routes}["c0", "c1"] == 60


def test_corrections_are_audited_and_linking_can_be_switched_off(tmp_path):
    with Server(tmp_path) as server:
        walk_in(http := server.http)
        got(http.post(f"/identities/{of(http, '0-0-0')}/merge", json={"crops": ["1-0-0"]}))
    assert "merge" in [json.loads(line)["action"] for line in (tmp_path / "audit.log").read_text().splitlines()]
    with Server(tmp_path, linking=False) as server:
        assert (of(server.http, "0-0-0"), got(server.http.get("/healthz"))["pending"]) == (None, 0)
        assert got(post(server.http, "/query", drawn_jpeg(3, 4)))["results"][0]["id"][0] == "3"
        for reply in (server.http.get("/identities"), server.http.delete("/gallery", params={"identity_id": 1})):
            assert (reply.status_code, "switched off" in reply.text) == (422, True)
    with Server(tmp_path) as server:
        assert of(server.http, "0-0-0") == of(server.http, "1-0-0") is not None
