"""Two processes under torchrun, on gloo."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from fusereid.datasets.drawn import write_people
from fusereid.datasets.folders import find_split
from fusereid.model.bundle import Bundle
from fusereid.model.embedder import Embedder
from fusereid_training.evaluation.scoring import Evaluation

LAUNCHER = Path(__file__).parents[2] / "training/train.py"
# Runs the real command, and keeps what each process had learnt and drawn by the end of it.
WATCHER = """
import os, runpy, sys, torch
from fusereid_training.loop import trainer

def fit(task, *arguments, real=trainer.fit):
    history = real(task, *arguments)
    state = {name: value for name, value in task.state_dict().items() if torch.is_tensor(value)}
    for name, memory in vars(getattr(task, "_proxies", torch.nn.Module())).items():
        if hasattr(memory, "slots"):
            state[f"memories.{name}"] = memory.slots
    torch.save((state, history), f"{os.path.dirname(__file__)}/rank-{os.environ['RANK']}.pt")
    return history

trainer.fit = fit
del sys.argv[0]
(runpy.run_path if sys.argv[0].endswith(".py") else runpy.run_module)(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize("command", ["train", "adapt"])
def test_both_ranks_end_with_the_same_weights_and_memory_and_one_bundle(command, sources, tiny, tiny_recipe, tmp_path):
    site, recipe = write_people(tmp_path / "site", range(300, 350), range(3), shots=2), tmp_path / "recipe.toml"
    if command == "train":
        recipe.write_text(
            f"{tiny_recipe.read_text().replace('epochs = 10', 'epochs = 6')}[stargan]\nsteps = 3\nwidth = 4"
        )
        arguments = [LAUNCHER, "--source", sources[0], "--target", site]
    else:
        recipe.write_text('base = "plain"\n[schedule]\nepochs = 3\nhead_rate = 1')
        arguments = ["fusereid", "adapt", site, "--model", tiny.folder]
    (tmp_path / "watcher.py").write_text(WATCHER)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += [
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        tmp_path / "watcher.py",
    ]
    options = ["--recipe", recipe, "--out", tmp_path / "out"]
    no_gpus = os.environ | {"CUDA_VISIBLE_DEVICES": ""}  # A machine may have fewer than two.
    run = subprocess.run([*torchrun, *arguments, *options], env=no_gpus, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr

    (first, losses), (second, other_losses) = (torch.load(tmp_path / f"rank-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert sum(name.startswith("memories.") and bool(value.any()) for name, value in first.items()) >= 2
    assert losses[0] != other_losses[0]
    assert run.stderr.count("Exporting") == 1
    assert (tmp_path / "out.report" / {"train": "camera-styles.png", "adapt": "clusters.png"}[command]).exists()
    assert Bundle.open(tmp_path / "out").manifest.provenance["target"] == "300 crops, no labels, 3 cameras"
    bundle, strangers = Bundle.open(tmp_path / "out"), write_people(tmp_path / "test", range(20), range(3), shots=1)
    scores = Evaluation.of(find_split(strangers), bundle.manifest, Embedder.open(bundle)).scores()
    assert scores["re-ranked"]["rank-1"] > 40
