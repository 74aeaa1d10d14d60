import pytest

from fusereid.datasets.drawn import drawn_jpeg
from fusereid.datasets.folders import GALLERY, find_crops, find_split
from fusereid.errors import FusereidError
from saved_pictures import touch


def found(crops):
    return [(crop.person, crop.camera) for crop in crops]


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("door/2026-03-01 hall/2026-03-01", "2026-03-01 look like dates or times, not cameras"),
        ("2026-03-01/door 2026-03-02/door", "dates or times, not people"),
        ("north/20260301 south/01.03.2026", "dates or times"),
        ("north/14 north/15 south/14", "dates or times"),
        ("08 09 10", "dates or times"),
        ("08/door 09/door", "dates or times"),
        ("north/14h south/2pm", "dates or times"),
        ("March/door April/door", "dates or times"),
        ("2026-03-01 2026-03-02", "dates or times"),
        ("unzipped/door unzipped/hall", "unzipped holds everything"),
        ("unzipped/ann/door unzipped/bob/door", "too deep"),
        ("cam1/ann cam2/ann", "cameras, not people"),
        ("north/track_1 south/track_2", "tracks, not cameras"),
        ("north/1 north/31 south/57", "people or tracks"),
        ("north/images south/images", "containers"),
        ("person-1 person-2", "people, not cameras"),
        ("0001 0002", "people or tracks"),
        ("train/ann test/bob", "'split/camera'"),
        ("door gallery train", "train may be a camera"),
        ("north/train south/test", "splits, not cameras"),
    ],
)
def test_a_doubtful_tree_is_refused_with_the_way_to_state_it(tmp_path, folders, cause):
    with pytest.raises(FusereidError, match=cause) as caught:
        find_crops(touch(tmp_path, *(f"{folder}/x.jpg" for folder in folders.split())))
    assert "--layout" in str(caught.value)


@pytest.mark.parametrize(
    "folders",
    ["door", "10 11 12", "01 02", "door gallery", "192.168.1.10 10.0.0.2", "0001/1 0002/2 2026/1", "may/a jo/b"],
)
def test_a_plain_tree_needs_no_layout(tmp_path, folders):
    crops = find_crops(touch(tmp_path, *(f"{folder}/x.jpg" for folder in folders.split())))
    assert {"/".join(filter(None, each)) for each in found(crops)} == set(folders.split())


@pytest.mark.parametrize(
    ("name", "layout", "fields"),
    [
        ("door/2026-03-01/14/x.jpg", "camera/*", ("door", None, None)),
        ("door/x.jpg", "camera/*", ("door", None, None)),
        ("2026-03-01/Tu\u0308r/x.jpg", "*/camera", ("T\xfcr", None, None)),
        ("door/-1/7.0/x.jpg", "camera/person/track", ("door", None, "7")),
        ("train/door/ann/x.jpg", "split/camera/person", ("door", "ann", None)),
        ("a/b/0002_c1s1_000451_03.jpg", "names", ("c1", "0002", None)),
    ],
)
def test_a_stated_layout_is_followed(tmp_path, name, layout, fields):
    (crop,) = find_crops(touch(tmp_path, name), layout=layout)
    assert (crop.camera, crop.person, crop.track) == fields


@pytest.mark.parametrize(
    ("layout", "cause"),
    [("person", "not a layout"), ("camera/date", "not a layout"), ("camera/camera", "not a"), ("camera", "not fit")],
)
def test_a_wrong_layout_is_refused(tmp_path, layout, cause):
    with pytest.raises(FusereidError, match=cause):
        find_crops(touch(tmp_path, "a/b/x.jpg"), layout=layout)


def test_what_was_understood_and_passed_over_is_printed(tmp_path, capsys):
    find_crops(touch(tmp_path, "ann/door/1.HEIC", "bob/hall/1.avif", "bob/hall/1.mp4", "labels.csv", ".DS_Store"))
    assert capsys.readouterr().err.splitlines() == [
        "Passing over 1 (hidden): .DS_Store",
        "Passing over 1 (a table, which is read if you give its path): labels.csv",
        "Passing over 1 (not a picture by its ending): bob/hall/1.mp4",
        f"Reading {tmp_path} as the layout person/camera",
        "  cameras: door, hall",
        "  people: ann, bob",
    ]


MSMT = "{0:04}/{0:04}_000_{1:02}_0303morning_0015_0.jpg"
MARKET = "{0:04}/{0:04}_c{1}s1_000451_03.jpg"
BENCHMARKS = {
    "MSMT17_V1": (MSMT, "train", "test", "test"),
    "MSMT17_V2": (MSMT, "mask_train_v2", "mask_test_v2", "mask_test_v2"),
    "MARS": ("{0:04}/{0:04}C{1}T0001F001.jpg", "bbox_train", "bbox_test", "bbox_test"),
    "VeRi": ("{0:04}_c{1:03}_00030600_0.jpg", "image_train", "image_query", "image_test"),
    "by person": (MARKET, "train", "query", "gallery"),
}


def write_benchmark(root, name):
    form, *folders = BENCHMARKS[name]
    parts = {"train": [(1, 1), (2, 2)], "query": [(3, 1), (4, 1)], "gallery": [(3, 2), (4, 3)]}
    for folder, (part, shots) in zip(folders, parts.items(), strict=True):
        for shot in shots:
            (touch(root / folder, form.format(*shot)) / form.format(*shot)).write_bytes(drawn_jpeg(*shot))
        if form == MSMT:
            (root / f"list_{part}.txt").write_text("".join(f"{form.format(*shot)} {shot[0]}\n" for shot in shots))
    return root


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_is_read_by_its_splits_even_inside_a_wrapper(tmp_path, name):
    write_benchmark(tmp_path / "unzipped" / name, name)
    queries, gallery = [("0003", "c1"), ("0004", "c1")], [("0003", "c2"), ("0004", "c3")]
    if name == "MARS":
        queries = gallery = sorted(queries + gallery)
    split = find_split(tmp_path)
    assert found(find_crops(tmp_path)) == [("0001", "c1"), ("0002", "c2")]
    assert (sorted(found(split.queries)), found(split.gallery)) == (queries, gallery)


def test_junk_distractors_and_tracks_follow_each_benchmark(tmp_path):
    touch(tmp_path, *(f"mars/bbox_test/{person}/{person}C1T0001F001.jpg" for person in ("00-1", "0000", "0002")))
    crops = find_crops(tmp_path / "mars", GALLERY)
    assert [(crop.person, crop.track) for crop in crops] == [(None, "0000-0001"), ("0002", "0002-0001")]
    assert found(find_crops(touch(tmp_path / "msmt", MSMT.format(0, 15)))) == [("0000", "c15")]


def test_one_split_never_stands_in_for_another(tmp_path):
    with pytest.raises(FusereidError, match="no test split"):
        find_split(touch(tmp_path, f"train/{MARKET.format(1, 1)}"))


def test_folders_that_contradict_the_file_names_are_doubted(tmp_path):
    with pytest.raises(FusereidError, match="'names'"):
        find_crops(touch(tmp_path, "some/0002_c1s1_000451_03.jpg", "some/0002_c2s1_000451_03.jpg"))
