"""Copying a gallery from either back end to either, without embedding it again."""

import numpy as np

from fusereid.errors import FusereidError
from fusereid.terminal.console import progress_bar
from fusereid_server.gallery.archive import in_batches
from fusereid_server.gallery.entries import HEADER, Headers
from fusereid_server.gallery.locations import filling, reading
from fusereid_server.gallery.selection import Mask

PASSES = 4


def migrate(source: str, destination: str) -> int:
    """Make the destination equal to the source, so that a repeat resumes and takes in what has changed since."""
    with reading(source, still=True) as old, filling(destination, old.space) as new:
        for _ in range(PASSES):
            wanted, present = old.headers(), new.headers()
            missing, stale = wanted[~_among(wanted, present)], present[~_among(present, wanted)]
            if not len(missing) + len(stale):
                return len(wanted)
            for headers in in_batches(stale):
                new.remove(headers)
            with progress_bar() as bar:
                line = bar.add_task("Copying", total=len(wanted), completed=len(wanted) - len(missing))
                for headers in in_batches(missing):
                    new.write(old.read(headers))
                    bar.advance(line, len(headers))
        raise FusereidError("the gallery keeps changing; stop its servers, then repeat the command")


def _among(these: Headers, those: Headers) -> Mask:
    """Both are in order of row."""
    if not len(those):
        return np.zeros(len(these), bool)
    twins = those[np.searchsorted(those["row"], these["row"]).clip(max=len(those) - 1)]
    same: Mask = np.all([these[name] == twins[name] for name, _ in HEADER], axis=0)
    return same
