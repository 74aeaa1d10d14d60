"""The examples in the README and the guides, run in order in a scratch folder.

Training is shrunk to the tiny recipe, and servers get a free port. `.ci/` covers the lines that install or need Docker,
and `test_distributed.py` those that use torchrun.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from fusereid.datasets.drawn import drawn_jpeg, write_people
from fusereid_training.recipe import load_recipe
from harness import Server, run_fusereid
from redis_nodes import PASSWORD

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if re.search("```(sh|python)", page.read_text())
]
COVERED_ELSEWHERE = re.compile(r"pip install|docker |^\./check|^torchrun")
TRACKER = """
import numpy as np
from fusereid.datasets.drawn import draw_person

def frames():
    for shot in range(11):
        frame = np.hstack([draw_person(person, 0, shot) for person in (1, 2)])
        yield frame[..., ::-1], [[0, 0, 64, 128], [64, 0, 128, 128]], [1, 2]
"""


class Reader(ExitStack):
    """Someone who follows a page, with a server in another terminal."""

    def __init__(self, recipes, **environment):
        super().__init__()
        self.recipes, self.server = recipes, None
        self.environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"} | environment

    def serve(self, *arguments):
        self.close()
        settings = {name[9:]: value for name, value in self.environment.items() if name.startswith("FUSEREID_")}
        gallery = settings.pop("GALLERY", "gallery")
        self.server = self.enter_context(Server(gallery, ["-m", "fusereid", "serve", *arguments], **settings))
        self.environment["FUSEREID_URL"] = self.server.url

    def run(self, *command):
        command = [word.replace("http://127.0.0.1:8000", self.server.url) for word in command]
        done = subprocess.run(command, env=self.environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def type_in(self, line):
        words = shlex.split(line, comments=True)
        if words[:2] == ["fusereid", "serve"]:
            self.serve(*words[2:])
        elif words[0] == "export":
            name = words[1].partition("=")[0]
            self.environment[name] = self.run("bash", "-c", f'{line}\nprintf %s "${name}"')
        else:
            if words[1] == "migrate":
                self.close()
            if words[1] in self.recipes:
                line = re.sub(r" --minutes \d+| +#.*", "", line) + f" --recipe {self.recipes[words[1]]}"
            self.run("bash", "-c", re.sub("^curl", "curl --fail --noproxy '*'", line))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, request, tiny, tiny_recipe, sources, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, environment = page.read_text(), {"FUSEREID_MODEL": str(tiny.folder)}
    if "REDIS_HOST" in text:
        environment |= {"REDIS_HOST": f"127.0.0.1:{request.getfixturevalue('node').port}", "REDIS_PASSWORD": PASSWORD}
    write_people(Path("crops"), range(60 if "fusereid adapt " in text else 4), range(3), shots=2)
    for name, source in {"site-a": 0, "site-b": 1, "labelled": 0, "held-back-people": 1}.items():
        Path(name).symlink_to(sources[source])
    for shot, name in enumerate(("who", "seen", "a", "b")):
        Path(f"{name}.jpg").write_bytes(drawn_jpeg(1, 4, shot))
    Path("train.toml").write_text(tiny_recipe.read_text().replace("epochs = 10", "epochs = 1") + "[stargan]\nsteps = 2")
    Path("adapt.toml").write_text("[schedule]\nepochs = 1")

    with Reader({"train": "train.toml", "adapt": "adapt.toml"}, **environment) as reader:
        reader.serve()
        run_fusereid("index", "crops", "--url", reader.server.url, check=True)
        for language, block in re.findall(r"```(sh|python|toml)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                assert reader.run(sys.executable, "-c", TRACKER + block)
            elif language == "toml":
                Path("shown.toml").write_text(block)
                assert load_recipe("shown.toml") != load_recipe("default")
            else:
                for line in block.splitlines():
                    if not COVERED_ELSEWHERE.search(line):
                        reader.type_in(line)
