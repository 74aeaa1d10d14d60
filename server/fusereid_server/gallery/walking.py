"""Going through a whole gallery, for the commands that do."""

import time
from collections.abc import Iterator

import numpy as np

from fusereid.terminal.console import console, progress_bar
from fusereid_server.storage.crops import Headers, Stored, in_batches
from fusereid_server.storage.store import Store

LOG_SECONDS = 10


def with_progress(title: str, headers: Headers, at_once: int = 64) -> Iterator[Headers]:
    """In batches. Where there is no terminal for a bar, as under Docker, a line is printed now and then."""
    done, printed = 0, time.monotonic()
    with progress_bar() as bar:
        line = bar.add_task(title, total=len(headers))
        for batch in in_batches(headers, at_once):
            yield batch
            bar.update(line, completed=(done := done + len(batch)))
            if bar.disable and time.monotonic() > printed + LOG_SECONDS:
                console.print(f"{title}: {done:,} of {len(headers):,} crops")
                printed = time.monotonic()


def read_crops(store: Store, headers: Headers) -> tuple[Headers, list[Stored]]:
    """Those that have not been erased since, in the order given."""
    found = store.crops(headers)
    headers = headers[np.isin(headers["row"], list(found))]
    return headers, [found[row] for row in headers["row"].tolist()]
