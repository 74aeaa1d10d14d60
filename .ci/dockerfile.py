"""Run the Dockerfile's install, start and health commands without Docker, in this environment and folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from harness import Server

CHECKOUT = Path(__file__).parents[1]


def instructions(name: str) -> list[str]:
    return re.findall(rf"^{name} (.*)$", (CHECKOUT / "Dockerfile").read_text(), re.MULTILINE)


(source := Path("source")).mkdir()
for *names, place in (copy.split() for copy in instructions("COPY") if not copy.startswith("--from")):
    for name in names:
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, source / place)
install = instructions("RUN")[0].rpartition("/opt/fusereid/bin/")[2]
subprocess.run(f"{install} --quiet", shell=True, cwd=source, env=os.environ | {"DEVICE": sys.argv[1]}, check=True)

start = [shutil.which(*json.loads(*instructions("ENTRYPOINT"))), *json.loads(*instructions("CMD"))]
settings = dict(re.findall(r"(FUSEREID_\w+)=(\S+)", *instructions("ENV"))) | {"FUSEREID_GALLERY": "gallery"}
assert "without API keys" in subprocess.run(start, env=os.environ | settings, capture_output=True, text=True).stderr
health = json.loads(instructions("HEALTHCHECK")[0].partition("CMD ")[2])
with Server(Path("gallery"), start, keys="me:admin:0123456789abcdef") as server:
    environment = os.environ | {"FUSEREID_PORT": server.url.rpartition(":")[2]}
    subprocess.run(health, env=environment, check=True)
assert subprocess.run(health, env=environment, capture_output=True).returncode == 1
print("the Dockerfile's commands install, start and report health")
