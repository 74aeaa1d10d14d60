import json
import re
from pathlib import Path

from fusereid.drawn import drawn_jpeg, write_people
from harness import Server, post


def test_the_demo_finds_its_person_serves_and_cleans_up(tmp_path):
    with Server(tmp_path, command="demo") as server:
        query = Path(re.search(r"image=@(\S+)", server.output)[1])
        assert re.findall(r"camera-\d .* (person-\d+)", server.output)[:3] == ["person-7"] * 3
        assert post(server.http, "/query", query.read_bytes()).json()["results"][0]["person_id"] == "person-7"
    assert not query.parent.exists()


def test_index_passes_over_a_bad_file_and_can_be_repeated_then_query(server, fusereid, tmp_path):
    folder = write_people(tmp_path / "site", range(12), range(3), shots=2)
    (folder / "person-1/camera-1/[red]broken.jpg").write_bytes(b"x")
    (tmp_path / "query.jpg").write_bytes(drawn_jpeg(3, 5))
    for _ in range(2):
        run = fusereid("index", folder, "--url", server.url)
        assert (run.returncode, run.stdout) == (1, "Indexed 72 crops\n")
        assert "camera-1/[red]broken.jpg" in run.stderr
    assert server.http.get("/healthz").json()["count"] == 72

    matches = json.loads(fusereid("query", tmp_path / "query.jpg", "--url", server.url, "--json").stdout)
    assert matches[0]["person_id"] == "person-3"
    assert "person-3" in fusereid("query", tmp_path / "query.jpg", "--url", server.url, "--top-k", 1).stdout
    assert "top_k" in fusereid("query", tmp_path / "query.jpg", "--url", server.url, "--top-k", 0).stderr
