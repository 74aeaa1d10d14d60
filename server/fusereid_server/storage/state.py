"""What a gallery says of itself: above all, which models its vectors come from. This is part of the stored formats."""

import secrets
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fusereid.model.bundle import Manifest
from fusereid.model.features import Codes, Features, pack, unit


class Space(BaseModel):
    """One model's vectors of a gallery's crops."""

    model_config = ConfigDict(frozen=True)

    number: int = 0
    """Never used twice in a gallery. Of two spaces that stand side by side, one is even and the other odd."""
    fingerprint: str
    dimensions: int
    parts: int
    part_dimensions: int

    @classmethod
    def of(cls, manifest: Manifest | Space, number: int = 0) -> Self:
        return cls(**manifest.model_dump(include=set(cls.model_fields)) | {"number": number})

    @property
    def width(self) -> int:
        """Bytes for each crop: its embedding, then its parts."""
        return self.dimensions + self.parts * self.part_dimensions

    def pack(self, features: Features) -> Codes:
        return np.hstack([pack(features.embeddings), pack(features.parts).reshape(len(features), -1)])

    def unpack(self, codes: Codes) -> Features:
        parts = codes[:, self.dimensions :].reshape(len(codes), self.parts, self.part_dimensions)
        return Features(unit(codes[:, : self.dimensions]), unit(parts))


class State(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: int = 0
    answering: Space
    """It has every crop, and queries go by it."""
    other: Space | None = None
    """During a change of model, the space that is being filled or the one that is being left. Uploads go into both."""
    past: tuple[str, ...] = ()
    """The fingerprints of the models that answered before, the latest last."""
    back_to: str | None = None
    """The model that the last change of model was a return to, so that a repeat of that command resumes it."""
    whole: bool = True
    """False while crops are being copied in from another gallery."""
    upgraded: bool = True
    """False until crops from format 1 have been given what that format lacked."""
    secret: str = Field(default_factory=secrets.token_hex, repr=False)
    """The key of the marks."""

    @property
    def spaces(self) -> list[Space]:
        return [self.answering] if self.other is None else [self.answering, self.other]

    @property
    def incoming(self) -> Space | None:
        return self.other if self.other and self.other.number > self.answering.number else None

    @property
    def target(self) -> Space:
        """The space that will answer once any change of model is over."""
        return self.incoming or self.answering

    @property
    def fingerprints(self) -> set[str]:
        """Of the models that the gallery keeps."""
        return {space.fingerprint for space in self.spaces} | set(self.past[-1:])

    def then(self, **changes: Any) -> Self:
        return self.model_copy(update=changes | {"version": self.version + 1})

    def new_space(self, manifest: Manifest | Space) -> Space:
        number = self.version + 1
        return Space.of(manifest, number + (number % 2 == self.answering.number % 2))
