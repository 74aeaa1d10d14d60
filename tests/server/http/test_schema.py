import subprocess
import sys
from pathlib import Path

from fusereid.datasets.drawn import drawn_jpeg
from harness import Server, post

# Random bytes stop at the decoder and random ids at a 404, so most requests are given a real crop or id.
HOOKS = """
import httpx, schemathesis
from fusereid.datasets.drawn import drawn_jpeg

@schemathesis.hook
def before_load_schema(context, schema):
    # It cannot make a wrong body in which a file is optional.
    schema["components"]["schemas"]["QueryForm"]["required"] = ["image"]

@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict) and isinstance(case.body.get("image"), list) and len(str(case.body)) % 4:
        case.body["image"] = [drawn_jpeg(person, 0) for person, _ in enumerate(case.body["image"][:3])]
    if len(str((case.path_parameters or {}).get("id", ""))) % 2:
        fields = {"data": {"camera_id": "0"}, "files": {"image": drawn_jpeg(0, 0)}, "verify": False}
        added = httpx.post(case.operation.base_url.rstrip("/") + "/gallery", **fields)
        case.path_parameters["id"] = added.json()["items"][0]["id"]
        if case.path.startswith("/identities"):
            crop = httpx.get(f"{added.url}/{case.path_parameters['id']}", verify=False)
            case.path_parameters["id"] = crop.json()["identity_id"]
"""


def test_schemathesis_finds_no_server_error(tmp_path, monkeypatch):
    (tmp_path / "hooks.py").write_text(HOOKS)
    monkeypatch.setenv("SCHEMATHESIS_HOOKS", "hooks")
    with Server(tmp_path / "gallery") as server:
        post(server.http, "/gallery", drawn_jpeg(0, 0), camera_id="0", id="0").raise_for_status()
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--seed=1"]
        options = ["--checks=not_a_server_error,response_schema_conformance", "--max-examples=25"]
        options += ["--phases=coverage,fuzzing", "--suppress-health-check=all", "--generation-database=none"]
        run = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, check=False)
        log = server.log()
    assert run.returncode == 0, run.stdout + run.stderr
    assert '"route": "/query", "status": 200' in log
    assert '"method": "PATCH", "route": "/gallery/{id}", "status": 200' in log
    assert '"route": "/identities/{id}", "status": 200' in log
