import itertools
import json
import stat

import pytest
from PIL import Image

from fusereid.datasets.drawn import drawn_jpeg, write_people
from fusereid_client import Client
from harness import all_records, post
from saved_pictures import SAVED_FORMS


@pytest.fixture
def run(server, fusereid):
    return lambda *arguments: fusereid(*arguments, "--url", server.url)


def test_index_names_what_it_cannot_read_and_a_repeat_adds_nothing(run, http, tmp_path):
    folder = write_people(tmp_path, range(12), range(3), shots=2)
    (folder / "person-1/camera-0/[red]empty.jpg").touch()
    (folder / "person-2/camera-0/gone.jpg").symlink_to("nowhere")
    first = run("index", folder)
    records = all_records(http)

    assert (first.returncode, first.stdout, len(records)) == (1, "Indexed 72 crops\n", 72)
    assert "[red]empty.jpg: the file is empty" in first.stderr
    assert "gone.jpg: No such file" in first.stderr
    run("index", folder)
    assert all_records(http) == records


def test_index_never_brings_back_the_erased_nor_stores_a_twin(run, server, http, fusereid, tmp_path):
    folder = write_people(tmp_path / "crops", range(3), range(2), shots=1)
    post(http, "/gallery", *[drawn_jpeg(9, 0)] * 2, camera_id=["left", "right"]).raise_for_status()
    assert "6 new" in run("index", folder).stderr
    fusereid("export-crops", "--gallery", server.gallery, "--out", tmp_path / "export")
    run("erase", "--person", "person-0")
    (folder / "person-1").rename(folder / "ann")

    again = run("index", folder)
    assert (again.returncode, again.stdout) == (0, "Indexed 4 crops\n")
    assert "2 there already; 2 there already, and given new labels\nPassed over 2 that were erased" in again.stderr
    assert run("erase", "--person", "ann").stdout == "Erased 2 crops\n"
    left = all_records(http)
    exported = run("index", tmp_path / "export")
    assert "Passed over 4 that were erased" in exported.stderr
    assert "1 are copies of others, under different labels" in exported.stderr
    assert (len(left), all_records(http)) == (4, left)


def test_index_reads_a_csv_as_a_spreadsheet_saves_it(run, http, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jpg").write_bytes(drawn_jpeg(0, 0))
    table = "\ufeffPath;CAMERA;Person;Time\r\n;;;\r\nin\\a.jpg;Tür;;2026-03-01T13:00:00+01:00\r\n\r\n"
    (tmp_path / "crops.csv").write_text(table, newline="")
    assert run("index", tmp_path / "crops.csv").returncode == 0
    (record,) = all_records(http)
    assert (record["camera_id"], record["person_id"], record["captured_at"]) == ("Tür", None, "2026-03-01T12:00:00Z")


def test_index_refuses_a_doubtful_tree_and_follows_a_layout(run, http, tmp_path):
    (tmp_path / "door/2026-03-01").mkdir(parents=True)
    (tmp_path / "door/2026-03-01/x.jpg").write_bytes(SAVED_FORMS["software as a rational"])
    assert (run("index", tmp_path).returncode, all_records(http)) == (1, [])
    assert "cameras: door" in run("index", tmp_path, "--layout", "camera/*").stderr
    assert [(record["camera_id"], record["person_id"]) for record in all_records(http)] == [("door", None)]


def test_query_stats_and_erase(run, http, tmp_path):
    crops, people = [drawn_jpeg(person % 3, person) for person in range(6)], list("pqrpqr")
    post(http, "/gallery", *crops, camera_id=["[red]x"] * 3 + ["y"] * 3, person_id=people, id=list("abcdef"))
    (who := tmp_path / "who.jpg").write_bytes(drawn_jpeg(1, 9))

    table = run("query", who, "--cameras", "[red]x", "--sheet", tmp_path / "sheet.png").stdout.splitlines()
    assert (len(table), table[1].split()[:2]) == (4, ["b", "[red]x"])
    assert Image.open(tmp_path / "sheet.png").width == 4 * 116
    assert stat.S_IMODE((tmp_path / "sheet.png").stat().st_mode) == 0o600
    assert json.loads(run("query", who, "--json", "--group-by", "person").stdout)[0]["person_id"] == "q"

    assert set(run("query", who, "--ids", "--top-k", 2).stdout.splitlines()) == {"b", "e"}
    assert "top_k" in run("query", who, "--top-k", 0).stderr
    assert "give ids" in run("erase").stderr
    assert "empty" in run("erase", "--person", "", "--cameras", "y").stderr
    assert run("erase", "--person", "q").stdout == "Erased 2 crops\n"
    assert "no crop with the id z" in run("erase", "a", "z").stderr
    _, _, *cameras, _, _, _, _ = run("stats").stdout.splitlines()
    assert [line.split()[:2] for line in cameras] == [["[red]x", "1"], ["y", "2"]]


def test_identities_corrections_and_a_reviewed_erasure(server, fusereid):
    def run(*arguments, status=0):
        done = fusereid(*arguments, "--url", server.url)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    with Client(server.url) as client:
        for person, camera in itertools.product(range(3), range(2)):
            times = [1_772_366_400 + 600 * person + 60 * camera + shot for shot in range(2)]
            client.add([drawn_jpeg(person, camera, shot) for shot in range(2)], f"c{camera}", captured_at=times)
        first, second, third = sorted(client.identities().items, key=lambda identity: identity.first)
        assert "3 people" in run("identities")
        assert run("identities", "--csv", "--since", "2026-03-01T12:05:00Z").count("c0,c1") == 2
        assert json.loads(run("identities", first.id, "--json"))["crops"] == 4
        assert "3 people, 6 sightings" in run("stats")
        assert first.id in run("query", "--like", first.id, "--group-by", "identity", "--top-k", "1")
        assert "labelled Ann" in run("correct", first.id, "--person", "Ann")
        sighting, other = (each.id for each in client.journey(third.id).sightings)
        run("correct", second.id, "--accept", sighting)
        run("correct", second.id, "--reject", other)
        assert client.journey(second.id).crops == 6
        assert "nothing was erased" in run("erase", "--identity", second.id, status=1)
        assert "has no sighting" in run("erase", "--identity", second.id, "--sightings", other, "--yes", status=1)
        told = run("erase", "--identity", second.id, "--yes")
        assert ("Erased 6 crops" in told, "These remain" in told, client.page().total) == (True, True, 6)
