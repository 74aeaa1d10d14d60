import numpy as np
import pytest

from fusereid.features import Features, unit
from fusereid_training.export.fitting import _calibrate
from fusereid_training.metrics import Labels


@pytest.mark.parametrize(("copies", "fitted"), [(0, True), (60, False)])
def test_no_curve_is_fitted_where_the_nearest_results_are_the_wrong_ones(shipped, copies, fitted):
    source, manifest = np.random.default_rng(0), shipped.manifest
    people, cameras = np.indices((60, 2)).reshape(2, -1)
    vectors = source.normal(size=(60, manifest.dimensions))[people] + source.normal(size=(120, manifest.dimensions)) / 2
    vectors[copies : 2 * copies] = vectors[:copies]  # Other people, who look exactly alike.
    vectors = unit(vectors.astype(np.float32))
    parts = unit(np.repeat(vectors[:, None, : manifest.part_dimensions], manifest.parts, 1))
    assert (_calibrate(manifest, Features(vectors, parts), Labels(people, cameras)) is not None) == fitted
