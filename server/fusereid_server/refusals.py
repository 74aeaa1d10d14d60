"""Errors that have an HTTP status of their own."""

from fusereid.errors import FusereidError
from fusereid.schemas import Culprit, Problem


class Refusal(FusereidError):
    def __init__(self, status: int, code: str, message: str, image: Culprit | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.problem = Problem(error=code, message=message, image=image)


def invalid(message: str) -> Refusal:
    return Refusal(422, "invalid_request", message)


def about_image(status: int, code: str, cause: object, index: int, filename: str | None) -> Refusal:
    message = f"image {index}{f' ({filename})' if filename else ''}: {cause}"
    return Refusal(status, code, message, Culprit(index=index, filename=filename))
