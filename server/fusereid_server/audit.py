"""Who searched, looked, labelled and erased: a line of JSON each."""

import hashlib
import json
import logging
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fusereid.machine.files import owner_only

log = logging.getLogger(__name__)
_PERSONAL = {"id", "person_id", "track_id"}


def digest(value: str | bytes) -> str:
    """Lets an auditor check a known id or image against the log, which itself names nobody."""
    return hashlib.sha256(value.encode() if isinstance(value, str) else value).hexdigest()[:16]


class Audit:
    def __init__(self, path: Path | None) -> None:
        """A server that has no folder of its own gives None, and the lines go to its log."""
        self.path = path

    def record(self, action: str, caller: str, synced: bool = False, **details: Any) -> None:
        """The file is opened for each line, so it can be rotated by renaming it."""
        details = {name: digest(value) if name in _PERSONAL and value else value for name, value in details.items()}
        line = {"time": datetime.now(UTC).isoformat(), "action": action, "caller": caller, **details}
        if self.path is None:
            log.info("audit", extra={"audit": line})
            return
        try:
            with open(self.path, "ab", 0, opener=owner_only) as file:
                file.write(json.dumps(line).encode() + b"\n")
                if synced:
                    os.fsync(file.fileno())
        except OSError as error:
            # A full disk must stop neither queries nor the erasure that would free it.
            log.error("could not write to the audit log: %s", error, extra={"audit": line})
