"""A crop on disk, and what is known about it."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from fusereid.errors import ImageError
from fusereid.model.imaging import MAX_BYTES, Pixels, Size, decode


@dataclass(frozen=True, slots=True)
class Crop:
    path: Path
    camera: str
    person: str | None = None
    track: str | None = None
    time: datetime | None = None

    def read(self) -> bytes:
        """The file's bytes; of an oversized file, only enough for it to be refused."""
        try:
            with self.path.open("rb") as file:
                return file.read(min(self.path.stat().st_size, MAX_BYTES + 1))
        except OSError as error:
            raise ImageError(f"{self.path}: {error.strerror}") from error

    def pixels(self, size: Size) -> Pixels:
        data = self.read()
        try:
            return decode(data, size)
        except ImageError as error:
            raise ImageError(f"{self.path}: {error}") from error
