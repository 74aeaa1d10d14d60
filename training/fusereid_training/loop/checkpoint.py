"""A run's work folder, from which it resumes when it was killed or is given more epochs."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import torch

from fusereid.errors import FusereidError
from fusereid.machine.files import replacing
from fusereid_training.recipe import Recipe

FREE_TO_CHANGE = {"schedule.epochs", "export.dimensions", "export.part_dimensions"}


class Checkpoints:
    def __init__(self, out: Path, recipe: Recipe, *inputs: Any, kept_in: Path | None = None) -> None:
        """The recipe and `inputs`, which are texts and arrays, define the run: another run never resumes this one.

        The folder lies beside `out` and goes when the run ends, unless it is `kept_in`.
        """
        self._kept = kept_in is not None
        self.folder = (kept_in or out.resolve().with_name(f"{out.resolve().name}.run")).resolve()
        if self.folder.is_relative_to(out.resolve()) or self.folder.is_file():
            raise FusereidError(f"the checkpoint needs a folder outside the bundle's, and {self.folder} is not one")
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        digest = hashlib.sha256()
        for value in inputs:
            digest.update(value.encode() if isinstance(value, str) else value)
        self._path = self.folder / "training.pt"
        self._identity = {"the crops or models": digest.hexdigest(), **recipe.flattened()}

    def load(self) -> dict[str, Any] | None:
        """Settings that a later version has added or dropped do not stand in the way."""
        if not self._path.exists():
            return None
        state: dict[str, Any] = torch.load(self._path, map_location="cpu", weights_only=True)
        if "identity" not in state:
            raise FusereidError(f"{self.folder} holds a run of an earlier version; finish it with that, or remove it")
        shared = (state["identity"].keys() & self._identity.keys()) - FREE_TO_CHANGE
        if changed := sorted(name for name in shared if state["identity"][name] != self._identity[name]):
            raise FusereidError(
                f"{self.folder} holds a run that differs in {', '.join(changed)}; "
                "repeat that command to resume it, or remove the folder to start afresh"
            )
        return state

    def save(self, state: dict[str, Any]) -> None:
        with replacing(self._path) as partial:
            torch.save({"identity": self._identity, **state}, partial)

    def finish(self) -> None:
        if not self._kept:
            shutil.rmtree(self.folder)
