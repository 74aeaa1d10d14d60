"""A crop on disk, and what is known about it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from fusereid.errors import ImageError
from fusereid.labels import canonical, check_name, read_identifier
from fusereid.model.imaging import MAX_BYTES, Pixels, Size, decode


@dataclass(frozen=True, slots=True)
class Crop:
    path: Path
    camera: str
    person: str | None = None
    track: str | None = None
    time: datetime | None = None
    id: str | None = None
    """Its id in the gallery that it was exported from."""

    @classmethod
    def named(
        cls, path: Path, camera: str, person: str = "", track: str = "", time: datetime | None = None, id: str = ""
    ) -> Self:
        """From names as a user wrote them."""
        for name in (camera, person, track):
            check_name(name)
        return cls(path, canonical(camera), read_identifier(person), read_identifier(track), time, id or None)

    def read(self) -> bytes:
        """The file's bytes; of an oversized file, only enough for it to be refused."""
        with naming(self.path), self.path.open("rb") as file:
            return file.read(min(self.path.stat().st_size, MAX_BYTES + 1))

    def pixels(self, size: Size) -> Pixels:
        data = self.read()
        with naming(self.path):
            return decode(data, size)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any failure to read it."""
    try:
        yield
    except OSError as error:
        raise ImageError(f"{path}: {error.strerror}") from error
    except ImageError as error:
        raise ImageError(f"{path}: {error}") from error
