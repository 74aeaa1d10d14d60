"""Strangers that every site has, whatever its gallery holds."""

import numpy as np

from fusereid.model.embedder import Embedder
from fusereid.model.features import Features
from fusereid.model.imaging import Size


def stand_ins(embedder: Embedder, size: Size) -> Features:
    """Embed these once for each model that is loaded."""
    return embedder.embed([np.full((*size, 3), grey, np.uint8) for grey in range(0, 256, 51)])
