"""A bundle: the folder that training writes and the server loads."""

import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from fusereid.errors import FusereidError
from fusereid.model.calibration import Calibration

FORMAT_VERSION = 3
SHIPPED = Path(__file__).parents[1] / "shipped"
MANIFEST, WEIGHTS = "manifest.json", "weights.safetensors"
Precision = Literal["int8", "float"]
MODELS: dict[Precision, str] = {"int8": "model.int8.onnx", "float": "model.float.onnx"}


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
    """SHA-256 of each model file."""
    fingerprint: str
    """Names the vector space: embeddings under different fingerprints cannot be compared."""
    network: dict[str, Any]
    """The settings that rebuild the network for the stored weights."""
    provenance: dict[str, Any]
    scores: dict[str, dict[str, float]]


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
            if fields["format_version"] == 2:  # Format 3 only adds graphs that enlarge their input.
                fields["format_version"] = 3
            if fields["format_version"] != FORMAT_VERSION:
                raise FusereidError(
                    f"{folder} has bundle format {fields['format_version']}, and this release reads "
                    f"format {FORMAT_VERSION}; upgrade fusereid"
                )
            return cls(folder, Manifest.model_validate(fields))
        except (ValueError, KeyError, TypeError) as error:
            raise FusereidError(f"{folder / MANIFEST} is damaged: {error}") from None

    def read(self, name: str) -> bytes:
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
