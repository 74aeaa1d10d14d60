import asyncio
import inspect
import subprocess
import sys
from datetime import UTC, datetime

import httpx
import numpy as np
import pytest
from PIL import Image

from fusereid.datasets.drawn import draw_person, drawn_jpeg
from fusereid_client import AsyncClient, Client, FusereidError, ServerError

CROP = draw_person(3, 0)
RGB = np.asarray(CROP)


def unlinked(record):
    """As the reply to its upload gave it."""
    assert record.identity_id
    return record.model_copy(update={"identity_id": None, "sighting_id": None})


def test_every_form_of_a_picture_embeds_alike(client, tmp_path):
    CROP.save(path := tmp_path / "crop.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    CROP.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    deep = Image.fromarray(np.asarray(CROP.convert("L")).astype(np.uint16) * 257)
    frame = np.pad(RGB, ((30, 5), (200, 0), (0, 0)))

    forms = client.embed(
        [path, str(path), path.read_bytes(), CROP, Image.open(tmp_path / "turned.png"), RGB], channels="rgb"
    )
    forms += client.embed(np.stack([RGB[..., ::-1]]), channels="bgr")
    forms += client.embed(np.dstack([RGB[..., ::-1], np.full(RGB.shape[:2], 255, np.uint8)]), channels="bgr")
    forms += client.embed(frame, boxes=np.float32([[200, 30, 900, 30 + CROP.height]]), channels="rgb")
    assert [np.dot(form.embedding, forms[0].embedding) > 0.97 for form in forms] == [True] * 9
    assert np.dot(client.embed(RGB, channels="bgr")[0].embedding, forms[0].embedding) < 0.9
    assert client.compare(deep, np.asarray(CROP.convert("L"))).global_distance < 0.01


@pytest.mark.parametrize(
    ("picture", "options", "cause"),
    [
        (RGB, {}, 'channels="bgr"'),
        (RGB / 255, {"channels": "rgb"}, "must be uint8"),
        (RGB.transpose(2, 0, 1), {"channels": "rgb"}, "must be uint8"),
        (RGB[:0], {"channels": "bgr"}, "no pixels"),
        (CROP, {"boxes": [[40, 50, 10, 20]]}, "box 0"),
        (CROP, {"boxes": [[0.1, 0.1, 0.5, 0.9]]}, "in pixels"),
        (CROP, {"boxes": [[0, 0, 9, 9, 0.9]]}, "four numbers"),
        ([CROP] * 3, {"track_id": [1, 2]}, "2 values for 3 crops"),
        (CROP, {"captured_at": datetime.fromisoformat("2026-03-01 12:00")}, "ambiguous"),
        ("nowhere.jpg", {}, "nowhere.jpg: No such file"),
    ],
)
def test_a_mistake_is_named_and_stores_nothing(client, picture, options, cause):
    with pytest.raises(FusereidError, match=cause):
        client.add(picture, "c", **options)
    assert client.stats().count == 0


def test_any_number_of_crops_go_in_batches_and_an_error_counts_from_the_first(client):
    crops = [drawn_jpeg(0, 0)] * 300
    records = client.add(crops, "c", track_id=np.arange(300, dtype=np.float32), captured_at=1772366400.5)
    assert [record.track_id for record in records] == [str(number) for number in range(300)]
    assert client.add(RGB, "c", boxes=[], channels="rgb") == []
    with pytest.raises(ServerError, match=r"image 70 .*the file is empty") as caught:
        client.add([*crops[:70], b""], "c")
    assert (caught.value.status, caught.value.problem.image.index) == (422, 70)


def test_the_async_client_has_the_same_methods_and_they_work(server):
    async def use():
        async with AsyncClient(server.url) as client:
            now = datetime.now(UTC)
            added = await asyncio.gather(
                *(client.add(drawn_jpeg(n, 0), f"c{n}", id=n, captured_at=now) for n in range(4))
            )
            best = (await client.query(drawn_jpeg(2, 1), exclude_cameras=["c0"], since=now, rerank=False))[0]
            assert (best.id, best.captured_at) == ("2", now)
            assert unlinked(await client.get(0)) == added[0][0]
            assert await client.image("1") == drawn_jpeg(1, 0)
            assert (await client.label(1, person_id="p")).person_id == "p"
            assert [await client.erase(person_id="p"), await client.erase(0), await client.erase(0)] == [1, 1, 0]
            assert (await client.page(limit=1)).total == (await client.health()).count == 2

    asyncio.run(use())
    methods = [{name for name, _ in inspect.getmembers(kind) if name[0] != "_"} for kind in (Client, AsyncClient)]
    assert methods[0] == methods[1]


def test_a_slip_never_erases(client):
    client.add(CROP, "c", person_id="p", id="a")
    for arguments, options in (
        ([], {"cameras": "c", "person_id": None}),
        ([], {"cameras": [], "person_id": "p"}),
        ([None], {}),
        ([""], {"everything": True}),
        (["."], {"cameras": "c"}),
        (["a?"], {}),
    ):
        with pytest.raises(FusereidError):
            client.erase(*arguments, **options)
    assert client.stats().count == 1


def test_a_lost_reply_and_a_busy_server_are_retried_without_duplicates(client):
    real, troubles = client._http.request, ["lost", 429, 503]

    def troubled(**request):
        trouble = troubles.pop(0) if troubles else None
        if trouble == "lost":
            real(**request)
            raise httpx.ReadError("reset")
        return httpx.Response(trouble, json={"error": "busy", "message": "later"}) if trouble else real(**request)

    client._http.request = troubled
    records = client.add([CROP, CROP], "c")
    assert (troubles, list(map(unlinked, client.page().items))) == ([], records)
    troubles += [429] * 100
    client._exchange.retry_seconds = 0.1
    with pytest.raises(ServerError, match="later"):
        client.stats()


@pytest.mark.parametrize(("url", "key"), [("localhost:8000", None), ("http://127.0.0.1:8000", "hunter2\nx")])
def test_a_wrong_address_or_key_is_named_without_repeating_the_key(url, key):
    with pytest.raises(FusereidError, match=r"address|key holds") as caught:
        Client(url, key)
    assert "hunter2" not in str(caught.value)


def test_the_client_needs_no_runtime_and_help_needs_not_even_numpy(server):
    def python(missing, code):
        blocked = f"import sys; sys.modules.update(dict.fromkeys({missing.split()}))"
        return subprocess.run(
            [sys.executable, "-c", f"{blocked}; {code}"], capture_output=True, text=True, check=True
        ).stdout

    missing = "faiss onnx onnxruntime torch fastapi threadpoolctl"
    assert python(missing, f"from fusereid_client import Client; print(Client('{server.url}').stats().count)") == "0\n"
    assert "migrate" in python(
        f"{missing} numpy httpx pydantic", "from fusereid.terminal.cli import main; main(['--help'])"
    )
