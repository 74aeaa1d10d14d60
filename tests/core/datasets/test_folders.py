from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusereid.datasets.crop import Crop
from fusereid.datasets.folders import describe, find_crops, find_split, merge
from fusereid.errors import FusereidError
from fusereid.times import parse_time
from saved_pictures import touch

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


def found(crops):
    return [(crop.person, crop.camera) for crop in crops]


def test_market_layout_leaves_out_junk_and_keeps_distractors(tmp_path):
    touch(
        tmp_path,
        "bounding_box_train/0002_c1s1_000451_03.jpg",
        "bounding_box_train/0007_c12s3_000451_03.jpg.jpg",
        "bounding_box_train/Thumbs.db",
        "query/0003_c2s1_000001_00.jpg",
        *(f"bounding_box_test/{person}_c3s1_000001_00.jpg" for person in ("-1", "0000", "0003")),
    )
    split = find_split(tmp_path)
    assert found(find_crops(tmp_path)) == [("0002", "c1"), ("0007", "c12")]
    assert found(split.queries) == [("0003", "c2")]
    assert found(split.gallery) == [(None, "c3"), ("0003", "c3")]


def test_camera_folders_are_unlabelled_whatever_the_file_names(tmp_path):
    touch(tmp_path, "door/0002_c1s1_000451_03.jpg", "hall/A.PNG", "hall/._A.PNG", "__MACOSX/hall/A.PNG", "notes.txt")
    assert found(find_crops(tmp_path)) == [(None, "door"), (None, "hall")]
    assert describe(find_crops(tmp_path)) == "2 crops, no labels, 2 cameras"


def test_person_folders_give_one_query_for_each_person_and_camera(tmp_path):
    split = find_split(touch(tmp_path, "a/door/1.jpg", "a/door/2.jpg", "a/hall/1.jpg", "b/door/1.jpg"))
    assert sorted(found(split.queries)) == [("a", "door"), ("a", "hall"), ("b", "door")]
    assert describe(split.gallery) == "4 crops, 2 people, 2 cameras"


def test_sources_do_not_share_people(tmp_path):
    crops = find_crops(touch(tmp_path, "a/door/1.jpg", "b/door/1.jpg"))
    assert describe(merge([crops, crops])) == "4 crops, 4 people, 2 cameras"


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["Thumbs.db"], "no pictures"),
        (["1.jpg"], "which camera"),
        (["a/1.jpg", "a/2.jpg", "a/b/3.jpg"], "3.jpg and .* different depths"),
        (["a/b/c/1.jpg"], "too deep"),
    ],
)
def test_an_unknown_layout_is_explained(tmp_path, names, cause):
    with pytest.raises(FusereidError, match=cause):
        find_crops(touch(tmp_path, *names))


@pytest.mark.parametrize(
    "text",
    [
        "path,camera,person,track,time\nin/1.jpg,Tür,007,,2026-03-01T12:00:00Z\n",
        "path,camera,person,track,time\nin/1.jpg,Tür,007,#N/A,2026-03-01T12:00:00Z\n",
        "\ufeffPath;Camera ID;Person;Time\r\n\r\nin\\1.jpg;Tür;007;2026-03-01 13:00+01:00\r\n;;;\r\n",
        'Crops, March\n\nnote\t time\tperson_id\tcamera\tfile\n"a, b"\t1772366400\t007 \tTür\tin/1.jpg',
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, text):
    (touch(tmp_path, "in/1.jpg") / "list.csv").write_bytes(text.encode())
    assert find_crops(tmp_path / "list.csv") == [Crop(tmp_path / "in/1.jpg", "Tür", "007", None, NOON)]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"1.jpg,door", "no header row"),
        (b"path,camera\n2.jpg,door", "line 2: there is no file"),
        (b"path,camera\n1.jpg,", "line 2: the camera is empty"),
        (b"path,camera\n1.jpg,door,north", "line 2 has more cells"),
        (b"path,camera,time\n1.jpg,door,01/02/2026", "line 2: '01/02/2026' is neither"),
        ("path,camera\n1.jpg,Tür".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_faulty_csv_names_the_cause(tmp_path, data, cause):
    (touch(tmp_path, "1.jpg") / "list.csv").write_bytes(data)
    with pytest.raises(FusereidError, match=cause):
        find_crops(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2026-03-01T12:00:00", "ambiguous"),
        ("2026-03-01", "ambiguous"),
        ("20260301", "not plausible"),
        ("1772366400000", "milliseconds"),
        ("nan", "neither"),
        ("0001-01-01T00:00:00+10:00", "neither"),
    ],
)
def test_a_doubtful_time_is_not_guessed(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time(text)


@given(st.datetimes(NOON.replace(year=1980, tzinfo=None), NOON.replace(year=2200, tzinfo=None), timezones=st.just(UTC)))
def test_both_spellings_of_a_time_agree(moment):
    assert parse_time(moment.isoformat()) == parse_time(f"{moment.timestamp():.6f}") == moment
