"""A few crops in memory, to try a model on."""

import random
from collections.abc import Sequence

import numpy as np

from fusereid.datasets.crop import Crop
from fusereid.datasets.drawn import draw_person
from fusereid.model.imaging import Size, resize
from fusereid.model.importing.trials import Sample

MOST_CROPS = 256
PER_PERSON = 4
DRAWN_PEOPLE = 24


def drawn_sample(size: Size) -> Sample:
    people = np.repeat(range(DRAWN_PEOPLE), PER_PERSON)
    pixels = [resize(draw_person(person, row % PER_PERSON), size) for row, person in enumerate(people.tolist())]
    return Sample(np.stack(pixels), people, drawn=True)


def sample_of(crops: Sequence[Crop], size: Size) -> Sample:
    """A few crops of each of many people, and more of each only where there are few people."""
    groups: dict[object, list[Crop]] = {}
    for crop in random.Random(0).sample(crops, len(crops)):
        groups.setdefault(crop.person or crop.path, []).append(crop)
    each = max(PER_PERSON, MOST_CROPS // len(groups))
    chosen = [(person, crop) for person, group in enumerate(groups.values()) for crop in group[:each]][:MOST_CROPS]
    pixels = np.stack([crop.pixels(size) for _, crop in chosen])
    return Sample(pixels, np.array([person for person, _ in chosen]))
