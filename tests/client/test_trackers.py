import io
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from fusereid.datasets.drawn import draw_person, drawn_jpeg
from fusereid.model.imaging import MAX_BYTES
from fusereid_client import FusereidError
from harness import post
from saved_pictures import exif_of, save

FRAME = Image.new("RGB", (640, 480))
FRAME.paste(draw_person(1, 0), (300, 200))
BOX, CROP = [300, 200, 364, 328], drawn_jpeg(0, 0)


def shows_the_person(client, record):
    stored = Image.open(io.BytesIO(client.image(record.id)))
    return stored.size == (64, 128) and np.abs(np.asarray(stored, int) - np.asarray(draw_person(1, 0))).mean() < 3


@pytest.mark.parametrize(
    "ids",
    [
        torch.tensor([7.0, -1, torch.nan]),
        [torch.tensor(7), torch.tensor([-1.0]), None],
        np.array([[7.0], [-1], [np.nan]]),
        np.array([np.float32(7), "<NA>", None], object),
        ["tensor(7., device='cuda:0')", "-1.0", b"None"],
    ],
)
def test_ids_are_stored_as_what_they_mean(client, ids):
    records = client.add([CROP] * 3, "c", track_id=ids, person_id=ids)
    assert [(record.track_id, record.person_id) for record in records] == [("7", "7"), (None, None), (None, None)]
    assert client.erase(person_id=torch.tensor(7.0)) == 1


@pytest.mark.parametrize("ids", [np.float32([2**24 + 1]), [torch.tensor(2049).half()], float(2**53 + 1)])
def test_an_id_that_its_float_has_rounded_is_refused(client, ids):
    with pytest.raises(FusereidError, match="too large"):
        client.add(CROP, "c", track_id=ids)


@pytest.mark.parametrize("none", [-1, np.nan, "NA", "", torch.tensor(-1.0), []], ids=repr)
def test_a_filter_that_means_no_id_is_refused(client, none):
    client.add(CROP, "c", person_id="p")
    for call in (client.erase, client.page, lambda **filters: client.query(CROP, **filters)):
        with pytest.raises(FusereidError, match="person_id"):
            call(cameras="c", person_id=none)
    assert client.stats().count == 1


def test_ids_and_filters_are_read_alike_over_http(http):
    added = post(http, "/gallery", CROP, CROP, camera_id="c", track_id=["7.0", "-1.0"], person_id=["NA", "tensor(3)"])
    assert [(item["track_id"], item["person_id"]) for item in added.json()["items"]] == [("7", None), (None, "3")]
    assert http.delete("/gallery", params={"cameras": "c", "person_id": "NA"}).status_code == 422
    assert http.delete("/gallery", params={"person_id": "3.0"}).json() == {"erased": 1}


def test_a_box_outside_the_frame_keeps_its_place_and_loses_nobody(client):
    with pytest.warns(UserWarning, match="none of the 640×480 frame"):
        records = client.add(
            FRAME, "c", boxes=[[700, 0, 764, 128], BOX, [np.nan] * 4, [700, 0, 640, 128]], track_id=range(1, 5)
        )
    assert [record and record.track_id for record in records] == [None, "2", None, None]
    assert shows_the_person(client, records[1])


@pytest.mark.parametrize(
    ("box_format", "box"), [("xyxy", BOX), ("xywh", [300, 200, 64, 128]), ("cxcywh", [332, 264, 64, 128])]
)
def test_a_stated_box_format_cuts_the_same_person(client, box_format, box):
    records = client.add(FRAME, "c", boxes=[torch.tensor(box)], box_format=box_format)
    records += client.add(FRAME, "c", boxes=np.float32(box) / [640, 480, 640, 480], box_format=f"{box_format}n")
    assert [shows_the_person(client, record) for record in records] == [True, True]


@pytest.mark.parametrize(
    ("boxes", "box_format"),
    [
        ([[10, 10, 64, 128], [300, 200, 64, 128]], None),
        ([[30, 100, 64, 128]], None),
        ([[50, 10, 64, 128]], None),
        ([[0.1, 0.1, 0.5, 1.02]], None),
        ([BOX], "xyxyn"),
        ([BOX], "tlwh"),
    ],
)
def test_boxes_of_another_format_are_refused(client, boxes, box_format):
    with pytest.raises(FusereidError, match="box_format="):
        client.add(FRAME, "c", boxes=boxes, box_format=box_format)
    assert client.stats().count == 0


@pytest.mark.filterwarnings("ignore:passing over detections")
@pytest.mark.parametrize(
    ("class_id", "names", "classes", "tracks"),
    [
        (None, None, None, ["4", "5"]),
        ([2, 0], None, None, [None, "5"]),
        ([1, 0], ["person", "helmet"], None, ["4", None]),
        ([1, 0], ["worker", "helmet"], ["worker"], ["4", None]),
        ([1, 3], None, [1], ["4", None]),
        ([], None, None, []),
    ],
)
def test_detections_give_their_people_and_tracks(client, class_id, names, classes, tracks):
    detections = SimpleNamespace(
        xyxy=np.float32([BOX, BOX])[: len(tracks)],
        tracker_id=np.array([4, 5])[: len(tracks)],
        class_id=class_id,
        data={"class_name": np.array(names)} if names else {},
    )
    records = client.add(FRAME, "c", boxes=detections, classes=classes)
    assert [record and record.track_id for record in records] == tracks


def test_a_box_is_cut_upright_from_a_photo_past_the_limits_of_an_upload(client, tmp_path):
    photo = Image.new("RGB", (4100, 4100))
    photo.paste(FRAME)
    turned = save(photo.transpose(Image.Transpose.ROTATE_90), "JPEG", quality=95, subsampling=0, exif=exif_of())
    (tmp_path / "photo.jpg").write_bytes(turned + bytes(MAX_BYTES))
    assert shows_the_person(client, client.add(tmp_path / "photo.jpg", "c", boxes=[BOX])[0])
