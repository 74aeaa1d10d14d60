import base64
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from PIL import Image

from fusereid.datasets.drawn import drawn_jpeg
from fusereid.errors import FusereidError
from fusereid.schemas import MAX_IMAGES, MAX_REQUEST_BYTES, Problem
from fusereid_server.settings import Settings
from harness import Server, post
from redis_nodes import wait_until
from saved_pictures import save

CROP = drawn_jpeg(0, 0)
SECRETS = {role: f"{role}-0123456789abcdef" for role in ("read", "write", "admin")}


def test_each_role_can_do_its_own_work_and_no_more(tmp_path):
    keys = ",".join(f"{role}-key:{role}:{secret}" for role, secret in SECRETS.items())
    statuses = {}
    with Server(tmp_path, keys=keys) as server:
        for role, secret in {"wrong": "x" * 20, **SECRETS}.items():
            with server.client(headers={"Authorization": f"Bearer {secret}", "Host": "reid.example"}) as http:
                statuses[role] = [
                    post(http, "/query", CROP).status_code,
                    http.get("/metrics").status_code,
                    post(http, "/gallery", CROP, camera_id="c", id="a").status_code,
                    http.patch("/gallery/a", json={}).status_code,
                    http.delete("/gallery/a").status_code,
                ]
        assert server.http.get("/gallery").status_code == 401
        assert server.http.get("/healthz").json()["count"] is None
        logs = (tmp_path / "audit.log").read_text() + server.log()
    assert statuses == {
        "wrong": [401, 401, 401, 401, 401],
        "read": [200, 200, 403, 403, 403],
        "write": [200, 200, 201, 200, 403],
        "admin": [200, 200, 201, 200, 200],
    }
    assert '"action": "erase", "caller": "admin-key"' in logs
    assert "0123456789abcdef" not in logs


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host": "0.0.0.0"}, "without API keys"),
        ({"host": ""}, "without API keys"),
        ({"keys": "me:admin:hunter2"}, "at least 16"),
        ({"gallery": "redis://me:hunter2@localhost", "port": -1}, "port"),
    ],
)
def test_unsafe_settings_are_refused_without_repeating_secrets(options, cause):
    with pytest.raises(FusereidError, match=cause) as caught:
        Settings.load(**options)
    assert "hunter2" not in str(caught.value)


def test_without_keys_other_web_pages_are_refused(server, http):
    for foreign in (
        {"Origin": "http://page.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "rebound.example"},
        {"Host": "localhost.rebound.example"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert http.get("/gallery", headers=foreign).status_code == 403, foreign
    assert http.get("/gallery", headers={"Origin": server.url, "Sec-Fetch-Site": "same-origin"}).status_code == 200


def send_raw(server, data):
    with socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=30) as connection:
        connection.sendall(data)
        return connection.recv(4096)


def head(*lines):
    return "\r\n".join(["POST /gallery HTTP/1.1", "Host: localhost", *lines, "", ""]).encode()


def test_an_oversized_request_is_refused_before_it_is_sent(server):
    assert send_raw(server, head(f"Content-Length: {MAX_REQUEST_BYTES + 1}")).startswith(b"HTTP/1.1 413")


def test_an_oversized_request_without_a_length_is_refused(http):
    reply = http.post("/gallery", content=(bytes(2**20) for _ in range(65)), headers={"Connection": "keep-alive"})
    assert (reply.status_code, reply.json()["error"]) == (413, "too_large")


def test_stalled_uploads_are_dropped(server):
    assert send_raw(server, head("Content-Length: 100") + b"half").startswith(b"HTTP/1.1 408")
    assert send_raw(server, b"POST /gallery HTT") == b""


def test_limits_on_images_and_pixels(http):
    large = save(Image.new("1", (4000, 4000)), "PNG")
    assert str(MAX_IMAGES) in post(http, "/embed", *[CROP] * (MAX_IMAGES + 1)).json()["message"]
    assert post(http, "/embed", large).status_code == 200
    for images, culprit in (([CROP, save(Image.new("1", (9000, 9000)), "PNG")], 1), ([large] * 9, 8)):
        reply = post(http, "/embed", *images)
        assert (reply.status_code, reply.json()["image"]["index"]) == (413, culprit)


@pytest.mark.parametrize(
    ("method", "path", "content_type", "body"),
    [
        ("PATCH", "/gallery/a", "application/json", b"\xff\xfe\x00"),
        ("PATCH", "/gallery/a", "application/json", b'{"person_id": NaN}'),
        ("PATCH", "/gallery/a", "application/json", b'{"person_id": "\\ud800", "\\ud800": 1}'),
        ("POST", "/query", "image/jpeg", CROP),
        ("POST", "/query", "multipart/form-data; boundary=x", CROP),
        ("PUT", "/gallery", "text/plain", b""),
        ("GET", "/nowhere", "text/plain", b""),
    ],
    ids=range(7),
)
def test_every_error_has_the_one_shape(http, method, path, content_type, body):
    reply = http.request(method, path, content=body, headers={"Content-Type": content_type})
    assert reply.is_client_error
    assert Problem.model_validate_json(reply.content).message


def test_overload_gets_429_while_queries_go_on(tmp_path):
    with Server(tmp_path, max_requests=1) as server, ThreadPoolExecutor(8) as pool:
        uploads = [pool.submit(post, server.http, "/gallery", *[CROP] * 128, camera_id="c") for _ in range(8)]
        assert post(server.http, "/query", CROP).status_code == 200
        replies = [upload.result() for upload in uploads]
        refused = [reply for reply in replies if reply.status_code != 201]
        assert {(reply.status_code, reply.headers["retry-after"]) for reply in refused} == {(429, "1")}
        assert server.http.get("/healthz").json()["count"] == 128 * (8 - len(refused))


def test_the_api_docs_need_nothing_from_outside(http):
    page = http.get("/docs").text
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert "://" not in page
    assert len(assets) == 3
    assert all(http.get(asset).status_code == 200 for asset in assets)


def test_pictures_sent_as_text_are_told_how_to_come(http):
    text = base64.b64encode(CROP).decode()
    for body in (
        {"json": {"image": text, "camera_id": "c"}},
        {"data": {"image": text, "camera_id": "c"}},
        {"files": {"image": (None, text), "camera_id": (None, "c")}},
        {"content": CROP, "headers": {"Content-Type": "image/jpeg"}},
    ):
        for path in ("/gallery", "/query"):
            reply = http.post(path, **body)
            assert (reply.status_code, "curl -F image=@" in reply.json()["message"]) == (422, True), body.keys()


def test_clients_that_never_read_their_replies_hold_little_and_are_dropped(tmp_path):
    large = CROP + bytes(2**24 - len(CROP))
    with Server(tmp_path, stall_seconds=3) as server, ExitStack() as stack:
        post(server.http, "/gallery", large, camera_id="c", id="a").raise_for_status()
        before, descriptors = server.memory("VmHWM"), Path(f"/proc/{server.process.pid}/fd")
        for _ in range(40):
            reader = stack.enter_context(socket.create_connection(("127.0.0.1", server.http.base_url.port)))
            reader.sendall(b"GET /gallery/a/image HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert reader.recv(12) in (b"HTTP/1.1 200", b"HTTP/1.1 429")
        assert post(server.http, "/query", CROP).status_code == 200

        def sockets():
            return sum(path.is_socket() for path in descriptors.iterdir())

        wait_until(lambda: sockets() < 8, 30)
        assert server.memory("VmHWM") - before < 350
        assert server.http.get("/gallery/a/image").content == large
