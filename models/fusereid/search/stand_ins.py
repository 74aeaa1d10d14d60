"""Drawn people, who show how any model describes ordinary crops, whatever a gallery holds."""

from fusereid.datasets.drawn import draw_person
from fusereid.model.embedder import Embedder
from fusereid.model.features import Features
from fusereid.model.imaging import Size, resize

PEOPLE = range(9000, 9016)
"""Each is in a scene of their own. Curves are fitted with these, so they must not change."""


def stand_ins(embedder: Embedder, size: Size) -> Features:
    """Embed these once for each model that is loaded."""
    return embedder.embed(PEOPLE, lambda person: resize(draw_person(person, camera=person), size))
