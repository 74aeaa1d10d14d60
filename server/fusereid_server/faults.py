"""The ways in which an operation on a gallery can fail. `http/problems.py` gives each its status."""

from typing import Self

from fusereid.errors import FusereidError
from fusereid.schemas import Culprit


class Fault(FusereidError):
    image: Culprit | None = None

    @classmethod
    def about(cls, image: Culprit, cause: object) -> Self:
        fault = cls(f"image {image.index}{f' ({image.filename})' if image.filename else ''}: {cause}")
        fault.image = image
        return fault


class Invalid(Fault):
    """The request asks for something that cannot be done."""


class BadImage(Fault):
    """The bytes are not a picture that can be used."""


class TooLarge(Fault):
    """A picture is past a stated limit."""


class TooOld(Fault):
    """A crop was captured before the retention period began."""


class IdTaken(Fault):
    """Another crop has the id."""


class NotFound(Fault):
    def __init__(self, kind: str, id: str, advice: str = "") -> None:
        super().__init__(f"there is no {kind} with the id {id}{advice and '. '}{advice}")


class Contradiction(Fault):
    """A correction goes against the labels."""


class ErasurePending(Fault):
    """The crops are in no result, but their bytes are still in a file."""


class Unavailable(Fault):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the gallery is unavailable: {cause}")


class Changed(Unavailable):
    """The gallery's state is no longer the one that the caller read. Nothing was done: read it and try again."""

    def __init__(self) -> None:
        super().__init__("another process is changing its model; try again")


class Unusable(Fault):
    """The store is damaged, or cannot be opened."""


class Full(Fault):
    """The store has no room left."""
