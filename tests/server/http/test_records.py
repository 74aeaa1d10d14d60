import json
import stat
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import ANY

import pytest

from fusereid.datasets.drawn import drawn_jpeg
from fusereid_server.audit import digest
from harness import all_records, post

pytestmark = pytest.mark.both_back_ends
CROPS = [drawn_jpeg(person, 0) for person in range(6)]


def ids(http, **filters):
    return [record["id"] for record in all_records(http, **filters)]


@pytest.fixture
def six(http):
    fields = {"camera_id": list("xxxyyy"), "track_id": list("112112"), "person_id": list("PPQQRR")}
    times = [1_700_000_000 + hour for hour in range(6)]
    post(http, "/gallery", *CROPS, id=list("abcdef"), captured_at=times, **fields).raise_for_status()
    return http


def test_fields_are_given_once_for_all_or_once_per_image(http):
    camera = '<script>"Tür" 門\'; --'
    reply = post(http, "/gallery", *CROPS[:2], camera_id=camera, person_id=["", "p"], captured_at="1772366400.5")
    first, second = reply.json()["items"]

    assert reply.status_code == 201
    assert (first["camera_id"], first["person_id"], second["person_id"]) == (camera, None, "p")
    assert second["captured_at"] == "2026-03-01T12:00:00.500000Z"
    assert all_records(http, cameras=camera) == [first, second]
    assert http.get(f"/gallery/{second['id']}").json() == second | {"identity_id": ANY, "sighting_id": ANY}
    image = http.get(f"/gallery/{second['id']}/image")
    assert (image.content, image.headers["content-type"]) == (CROPS[1], "image/jpeg")
    assert image.headers["cache-control"] == "no-store"


def test_a_bad_image_is_named_and_nothing_is_stored(http):
    reply = post(http, "/gallery", CROPS[0], CROPS[1][:-200], CROPS[2], camera_id="c")
    assert (reply.status_code, reply.json()["image"]) == (422, {"index": 1, "filename": "crop-1.jpg"})
    assert "crop-1.jpg" in reply.json()["message"]
    assert ids(http) == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "camera_id: Field required"),
        ({"camera_id": ["a", "b"]}, "2 times for 3 images"),
        ({"camera_id": "a,b"}, "comma"),
        ({"camera_id": "c", "id": "a"}, "one id cannot name 3"),
        ({"camera_id": "c", "id": ["a", "b", "../c"]}, "id.2"),
        ({"camera_id": "c", "captured_at": "1772366400000"}, "milliseconds"),
    ],
)
def test_bad_fields_are_refused(http, fields, cause):
    reply = post(http, "/gallery", *CROPS[:3], **fields)
    assert (reply.status_code, ids(http)) == (422, [])
    assert cause in reply.json()["message"]


def test_a_retried_upload_is_harmless_and_a_clash_stores_nothing(http):
    first = post(http, "/gallery", *CROPS[:2], camera_id="c", id=["a", "b"]).json()
    assert post(http, "/gallery", *CROPS[:2], camera_id="c", id=["a", "b"]).json() == first
    clash = post(http, "/gallery", *CROPS[2:4], camera_id="c", id=["new", "b"])
    assert (clash.status_code, clash.json()["image"]["index"]) == (409, 1)
    assert post(http, "/gallery", *CROPS[2:4], camera_id="c", id=["twin", "twin"]).status_code == 409
    assert ids(http) == ["a", "b"]


def test_pages_neither_skip_nor_repeat_while_the_gallery_changes(six):
    first = six.get("/gallery", params={"limit": 3}).json()
    six.delete("/gallery/a")
    post(six, "/gallery", CROPS[0], camera_id="x", id="late")
    second = six.get("/gallery", params={"limit": 4, "after": first["next"]}).json()
    assert [item["id"] for item in first["items"] + second["items"]] == [*"abcdef", "late"]
    assert (first["total"], second["next"]) == (6, None)


def test_labelling_changes_only_what_is_given(six):
    assert six.patch("/gallery/a", json={"person_id": "R"}).json()["track_id"] == "1"
    assert six.patch("/gallery/e", json={"person_id": None}).json()["person_id"] is None
    assert ids(six, person_id="R") == ["a", "f"]
    assert six.get("/gallery/a/image").content == CROPS[0]
    assert six.patch("/gallery/none", json={}).status_code == 404


@pytest.mark.parametrize(
    ("path", "left"),
    [
        ("/c", "abdef"),
        ("?person_id=Q", "abef"),
        ("?track_id=1&cameras=y", "abcf"),
        ("?cameras=x", "def"),
        ("?since=1700000001&until=1700000003", "aef"),
        ("?everything=true", ""),
    ],
)
def test_erasing(six, path, left):
    assert six.delete(f"/gallery{path}").json() == {"erased": 6 - len(left)}
    assert ids(six) == list(left)
    assert sorted(match["id"] for match in post(six, "/query", CROPS[2]).json()["results"]) == list(left)


def test_a_slip_never_erases(six):
    slips = ["", "/", "?person_id=", "?cameras=", "?until=", "?track_id=1", "?everything=false"]
    slips += ["?camera=x&since=1700000000", "?person_id=P&person_id=Q", "?everything=true&cameras=x", "/a?cameras=y"]
    assert {slip for slip in slips if not six.delete(f"/gallery{slip}").is_client_error} == set()
    assert six.request("DELETE", "/gallery?cameras=x", data={"person_id": "Q"}).status_code == 422
    assert ids(six) == list("abcdef")


def test_the_audit_log_says_who_did_what_and_no_log_names_anybody(server, http):
    post(http, "/gallery", CROPS[0], camera_id="door", person_id="secret-person", id="secret-id")
    post(http, "/query", CROPS[0], cameras="door")
    http.get("/gallery/secret-id/image")
    http.delete("/gallery", params={"person_id": "secret-person"})
    if isinstance(server.gallery, str):
        audit = "\n".join(
            json.dumps(json.loads(line)["audit"]) for line in server.log().splitlines() if '"audit"' in line
        )
        assert "hunter2" not in server.log() + server.output
    else:
        audit = (server.gallery / "audit.log").read_text()
        private = [path for path in server.gallery.iterdir() if path.name != "lock"]
        assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600}
    query, view, begun, erase = (json.loads(line) for line in audit.splitlines()[-4:])

    assert (query["action"], query["caller"], query["images"]) == ("query", "local", [digest(CROPS[0])])
    assert (view["action"], view["id"]) == ("view", digest("secret-id"))
    assert (begun["action"], begun["person_id"]) == ("erase begun", digest("secret-person"))
    assert (erase["action"], erase["erased"], erase["person_id"]) == ("erase", 1, digest("secret-person"))
    assert "secret-" not in audit + server.log()
    assert "JFIF" not in audit + server.log()
    assert "/gallery/{id}/image" in {json.loads(line).get("route") for line in server.log().splitlines()}


def test_stats_give_each_cameras_count_and_span(http, six):
    edges = ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]
    post(six, "/gallery", *CROPS[:2], camera_id="ä", captured_at=edges).raise_for_status()
    six.delete("/gallery/a")
    assert six.get("/stats").json() | {"learnt": None} == {
        "learnt": None,
        "count": 7,
        "cameras": [
            {"camera_id": "x", "count": 2, "first": "2023-11-14T22:13:21Z", "last": "2023-11-14T22:13:22Z"},
            {"camera_id": "y", "count": 3, "first": "2023-11-14T22:13:23Z", "last": "2023-11-14T22:13:25Z"},
            {"camera_id": "ä", "count": 2, "first": edges[0], "last": edges[1]},
        ],
    }
    six.delete("/gallery?everything=true")
    assert six.get("/stats").json() | {"learnt": None} == {"learnt": None, "count": 0, "cameras": []}


def test_of_many_uploads_at_once_each_is_whole_or_absent(http):
    def upload(number):
        """Each three claim one id: two with the same image, and one with another."""
        return post(
            http, "/gallery", CROPS[0], CROPS[number % 3 == 0], camera_id="c", id=[number, f"shared-{number // 3}"]
        )

    with ThreadPoolExecutor(12) as pool:
        statuses = [reply.status_code for reply in pool.map(upload, range(24))]
    assert {tuple(statuses[start : start + 3]) for start in range(0, 24, 3)} <= {(201, 409, 409), (409, 201, 201)}
    stored = [str(number) for number, status in enumerate(statuses) if status == 201]
    assert sorted(ids(http)) == sorted(stored + [f"shared-{number}" for number in range(8)])


def test_health_and_metrics(server, six):
    health = six.get("/healthz").json()
    assert (health["ready"], health["count"], health["index"]) == (
        True,
        6,
        "redis" if isinstance(server.gallery, str) else "exact",
    )
    metrics = six.get("/metrics").text
    assert "fusereid_gallery_crops 6.0" in metrics
    assert 'fusereid_request_seconds_count{method="POST",route="/gallery",status="201"}' in metrics
