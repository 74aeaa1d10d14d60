from datetime import UTC, datetime

import pytest

from fusereid.datasets.crop import Crop
from fusereid.datasets.folders import find_crops
from fusereid.errors import FusereidError
from saved_pictures import touch

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture
def read(tmp_path):
    def read(headings, *rows):
        lines = [f"path,camera,{headings}", *(f"1.jpg,door,{row}" for row in rows)]
        (touch(tmp_path, "1.jpg", "2.jpg") / "Crops.CSV").write_text("\n".join(lines))
        return find_crops(tmp_path)

    return read


@pytest.mark.parametrize(
    ("headings", "row"),
    [
        ("Time (UTC)", "2026-03-01 12:00"),
        ("timestamp_utc", "2026-03-01 12:00:00"),
        ("Time (UTC)", "2026-03-01T13:00+01:00"),
        ("Time [GMT-05:30]", "2026-03-01 06:30"),
        ("Time (+01:00)", "2026-03-01 13:00"),
        ("Time (America/New_York)", "2026-03-01 07:00"),
        ("Date Time", "2026-03-01T12:00Z"),
        ("capturedAt", "1772366400"),
        ("Date,Time (UTC+1)", "2026-03-01,13:00:00"),
    ],
)
def test_a_time_is_read_under_any_plain_heading(read, headings, row):
    assert read(headings, row)[0].time == NOON


def test_ids_are_read_as_pandas_writes_them(read):
    crops = read("pid,Tracker ID", "7.0,tensor(3)", "NA,-1.0", "007,1.10")
    assert [(crop.person, crop.track) for crop in crops] == [("7", "3"), (None, None), ("007", "1.10")]


@pytest.mark.parametrize(
    ("headings", "row", "cause"),
    [
        ("Time (CST)", "2026-03-01 12:00", "Time \\(UTC\\)"),
        ("Time (UTC)", "2026-03-01", "ambiguous"),
        ("Time (Europe/Berlin)", "2026-10-25 02:30", "clocks"),
        ("start_time", "12", "'start_time' may be meant as 'time'"),
        ("Zeit", "2026-03-01T12:00Z", "may be meant as 'time'"),
        ("label", "7", "may be meant as 'person'"),
        ("ID", "7", "'person' or 'track'"),
        ("pid,identity", "1,2", "more than one column gives the person"),
        ("person", "a\tb", "line 2: .* no tab"),
        ("track", "1.23457E+11", "line 2: .* too large"),
    ],
)
def test_a_doubtful_column_is_refused(read, headings, row, cause):
    with pytest.raises(FusereidError, match=cause):
        read(headings, row, row)


def test_what_is_not_read_is_named(read, tmp_path, capsys):
    assert read("score,#label,id,person,pid", "0.9,x,1,ann,2") == [Crop(tmp_path / "1.jpg", "door", "ann")]
    printed = capsys.readouterr().err
    assert "columns of Crops.CSV: score, #label, id, pid\n" in printed
    assert "1 (not in the table): 2.jpg" in printed


def test_an_export_keeps_its_ids(read):
    assert read("person,track,time,id", ",,2026-03-01T12:00Z,7.0")[0].id == "7.0"
