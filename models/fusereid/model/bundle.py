"""A bundle: the folder that training or an import writes, and the server loads."""

import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from fusereid.errors import FusereidError
from fusereid.machine.files import new_folder
from fusereid.model.calibration import Calibration

FORMAT_VERSION = 4
SHIPPED = Path(__file__).parents[1] / "shipped"
MANIFEST, WEIGHTS = "manifest.json", "weights.safetensors"
Precision = Literal["int8", "float"]
MODELS: dict[Precision, str] = {"int8": "model.int8.onnx", "float": "model.float.onnx"}
UNFITTED_WEIGHT = 2.0
"""The re-rank weight when no labelled people are held out to fit it on."""


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    size: tuple[int, int]
    """Height and width of the input."""
    dimensions: int
    parts: int
    part_dimensions: int
    aligned_weight: float = Field(ge=0)
    calibration: Calibration | None
    checksums: dict[str, str]
    """SHA-256 of each model file. Only the float model is always among them."""
    fingerprint: str
    """Names the vector space: embeddings under different fingerprints cannot be compared."""
    network: dict[str, Any]
    """The settings that rebuild the network for the stored weights."""
    provenance: dict[str, Any]
    scores: dict[str, dict[str, float]]
    imported: bool = False
    """Whether the graph is someone else's, of which only the input and the outputs are known."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path | None = None) -> Self:
        """Open the bundle in `folder`, or the shipped one when none is given."""
        folder = folder or SHIPPED
        if not (folder / MANIFEST).is_file():
            raise FusereidError(f"{folder} is not a model bundle: a bundle is a folder with a {MANIFEST}")
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            if fields["format_version"] == 1:
                fields = _from_format_1(fields)
            # Format 3 only adds graphs that enlarge their input, and format 4 imported ones.
            if fields["format_version"] in (2, 3):
                fields["format_version"] = 4
            if fields["format_version"] != FORMAT_VERSION:
                raise FusereidError(
                    f"{folder} has bundle format {fields['format_version']}, and this release reads "
                    f"format {FORMAT_VERSION}; upgrade fusereid"
                )
            return cls(folder, Manifest.model_validate(fields))
        except (ValueError, KeyError, TypeError) as error:
            raise FusereidError(f"{folder / MANIFEST} is damaged: {error}") from None

    @classmethod
    def write(cls, out: Path, manifest: Manifest, files: dict[str, bytes]) -> Self:
        with new_folder(out) as folder:
            for name, data in files.items():
                (folder / name).write_bytes(data)
            (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
        return cls(out, manifest)

    def read(self, name: str) -> bytes:
        if name == WEIGHTS and self.manifest.imported:
            raise FusereidError(
                f"{self.folder} is an imported model, which cannot be adapted: it has no weights to train"
            )
        path = self.folder / name
        if not path.is_file():
            raise FusereidError(f"the bundle is incomplete: {path} is missing")
        data = path.read_bytes()
        if checksum(data) != self.manifest.checksums.get(name):
            raise FusereidError(f"{path} is damaged or belongs to another bundle: its checksum differs")
        return data


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Its curve is over the distance itself. Restate it for strangers who lie as unrelated vectors do."""
    if curve := fields["calibration"]:
        stranger = math.sqrt(2) + fields["aligned_weight"] * math.tanh(math.sqrt(2) / 2)
        curve |= {"slope": curve["slope"] * stranger, "stranger": stranger}
    return fields | {"format_version": 2}
