"""A client for adding crops and querying."""

import hashlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import httpx
from pydantic import ValidationError

from fusereid.crop import Crop
from fusereid.errors import FusereidError
from fusereid.schemas import Added, Match, Matches, Problem, Record

ATTEMPTS = 30


class ServerError(FusereidError):
    """The server refused a request. `problem` is its answer."""

    def __init__(self, status: int, problem: Problem) -> None:
        super().__init__(problem.message)
        self.status, self.problem = status, problem


class Client:
    def __init__(self, url: str, key: str | None = None) -> None:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        # Crops go to the server named, and not through a proxy that the environment happens to set.
        self._http = httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def add(self, crops: Sequence[Crop]) -> list[Record]:
        """Store crops in one request. Ids derive from their content, so adding one twice stores it once."""
        files = [_part(crop) for crop in crops]
        fields = {
            "camera_id": [crop.camera for crop in crops],
            "person_id": [crop.person or "" for crop in crops],
            "track_id": [crop.track or "" for crop in crops],
            "captured_at": [crop.time.isoformat() if crop.time else "" for crop in crops],
        }
        contents = zip((data for _, (_, data) in files), *fields.values(), strict=True)
        ids = [hashlib.sha256(ascii(rest).encode() + data).hexdigest()[:20] for data, *rest in contents]
        return Added.model_validate_json(self._post("/gallery", files, {**fields, "id": ids})).items

    def query(self, *images: Path | bytes, **options: Any) -> list[Match]:
        """Rank the gallery against one person's crops. `options` are the fields of `POST /query`."""
        files = [_part(Crop(image, "")) if isinstance(image, Path) else ("image", ("bytes", image)) for image in images]
        fields = {name: value for name, value in options.items() if value is not None}
        return Matches.model_validate_json(self._post("/query", files, fields)).results

    def _post(self, path: str, files: list[Any], fields: dict[str, Any]) -> bytes:
        for _ in range(ATTEMPTS):
            try:
                reply = self._http.post(path, files=files, data=fields)
            except httpx.TransportError as error:
                raise FusereidError(f"no answer from a server at {self._http.base_url}: {error}") from error
            if reply.status_code != httpx.codes.TOO_MANY_REQUESTS:
                break
            time.sleep(1)
        if reply.is_success:
            return reply.content
        try:
            raise ServerError(reply.status_code, Problem.model_validate_json(reply.content))
        except ValidationError:
            raise FusereidError(f"{reply.url} answered {reply.status_code}, and is not a fusereid server") from None


def _part(crop: Crop) -> tuple[str, tuple[str, bytes]]:
    return "image", (crop.path.name.encode(errors="replace").decode(), crop.read())
