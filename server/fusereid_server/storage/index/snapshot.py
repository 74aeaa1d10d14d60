"""What makes a restart quick: the trained, empty IVF index and each slot's cell. It holds no crop's vector."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fusereid.machine.files import replacing
from fusereid.model.features import Floats, Integers
from fusereid_server.storage.index.catalog import Catalog

log = logging.getLogger(__name__)


def signatures(catalog: Catalog) -> NDArray[np.uint32]:
    """For each slot, a number that changes when another crop takes it."""
    mixed: Integers = catalog["row"] * 0x9E3779B1 + catalog["added_at"].view(np.int64)
    return mixed.astype(np.uint32)


@dataclass(frozen=True)
class Snapshot:
    rotation: Floats
    trained: bytes
    cells: Integers
    """By slot; −1 where it is not known."""
    signatures: NDArray[np.uint32]

    def known_cells(self, catalog: Catalog) -> Integers:
        """The cells of the slots that still hold the same crop, and −1 for the others."""
        cells = np.full(catalog.size, -1)
        shared = slice(min(catalog.size, len(self.cells)))
        same = self.signatures[shared] == signatures(catalog)[shared]
        cells[shared] = np.where(same, self.cells[shared], -1)
        return cells

    def save(self, path: Path, fingerprint: str) -> None:
        try:
            with replacing(path) as partial, partial.open("wb") as file:
                partial.chmod(0o600)
                fields: dict[str, Any] = vars(self) | {"trained": np.frombuffer(self.trained, np.uint8)}
                np.savez(file, model=fingerprint, **fields)
        except OSError as error:
            log.warning("could not save the index snapshot; the next start will be slower: %s", error)

    @classmethod
    def load(cls, path: Path, fingerprint: str) -> Self | None:
        """None unless it is whole and of this model. The zip format's CRC finds damage, which faiss would not."""
        if not path.exists():
            return None
        try:
            with path.open("rb") as file, np.load(file) as saved:
                if saved["model"] == fingerprint:
                    return cls(saved["rotation"], saved["trained"].tobytes(), saved["cells"], saved["signatures"])
        except Exception as error:  # Whatever is wrong with a cache, the answer is to rebuild it.
            log.warning("the index snapshot is damaged and will be rebuilt: %s", error)
        return None
