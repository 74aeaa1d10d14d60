import re
from pathlib import Path

from harness import Server, post


def test_the_demo_finds_its_person_serves_and_cleans_up(tmp_path):
    with Server(tmp_path, command="demo") as server:
        query = Path(re.search(r"image=@(\S+)", server.output)[1])
        assert re.findall(r"camera-\d .* (person-\d+)", server.output)[:3] == ["person-7"] * 3
        assert post(server.http, "/query", query.read_bytes()).json()["results"][0]["person_id"] == "person-7"
    assert not query.parent.exists()
