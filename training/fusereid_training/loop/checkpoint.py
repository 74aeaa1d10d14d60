"""The work folder beside a bundle in the making, from which a killed run resumes."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import torch

from fusereid.errors import FusereidError
from fusereid.machine.files import replacing


class Checkpoints:
    def __init__(self, out: Path, *inputs: Any) -> None:
        """`inputs` are the texts and arrays that define the run: another run never resumes this one."""
        self.folder = out.resolve().with_name(f"{out.resolve().name}.run")
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        digest = hashlib.sha256()
        for value in inputs:
            digest.update(value.encode() if isinstance(value, str) else value)
        self._key = digest.hexdigest()

    def load(self, name: str) -> dict[str, Any] | None:
        path = self.folder / f"{name}.pt"
        if not path.exists():
            return None
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        if state["key"] != self._key:
            raise FusereidError(
                f"{self.folder} holds an unfinished run with other crops or settings; "
                "repeat that command to resume it, or remove the folder to start afresh"
            )
        return state

    def save(self, name: str, state: dict[str, Any]) -> None:
        with replacing(self.folder / f"{name}.pt") as partial:
            torch.save({"key": self._key, **state}, partial)

    def discard(self) -> None:
        shutil.rmtree(self.folder)
