"""Random features, for testing a gallery without running a model."""

import numpy as np

from fusereid.model.bundle import Manifest
from fusereid.model.features import Features, unit

MANIFEST = Manifest(
    size=(128, 64),
    dimensions=32,
    parts=3,
    part_dimensions=16,
    aligned_weight=1.5,
    calibration=None,
    checksums={},
    fingerprint="made",
    network={},
    provenance={},
    scores={},
)


def made_features(count, seed):
    source = np.random.default_rng(seed)
    return Features(unit(source.normal(size=(count, 32))), unit(source.normal(size=(count, 3, 16))))
