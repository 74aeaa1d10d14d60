import numpy as np
import pytest

from fusereid.model.features import Features, unit
from fusereid_training.evaluation.metrics import NOBODY, Labels
from fusereid_training.export.fitting import _calibrate


def seen_twice(manifest, count, noise, copies=0):
    source = np.random.default_rng(count)
    people, cameras = np.indices((count, 2)).reshape(2, -1)
    vectors = source.normal(size=(count, manifest.dimensions))[people]
    vectors += noise * source.normal(size=vectors.shape)
    vectors[copies : 2 * copies] = vectors[:copies]  # Other people, who look exactly alike.
    vectors = unit(vectors.astype(np.float32))
    parts = unit(np.repeat(vectors[:, None, : manifest.part_dimensions], manifest.parts, 1))
    return Features(vectors, parts), Labels(people, cameras)


def calibrate(manifest, features, labels, sources):
    return _calibrate(manifest, features[:120:8], features, labels, sources)


@pytest.mark.parametrize(("copies", "fitted"), [(0, True), (60, False)])
def test_no_curve_is_fitted_where_the_nearest_results_are_the_wrong_ones(shipped, copies, fitted):
    crops = seen_twice(shipped.manifest, 60, 0.5, copies)
    assert (calibrate(shipped.manifest, *crops, np.zeros(120, int)) is not None) == fitted


def test_the_crops_of_another_source_do_not_count_as_rivals(shipped):
    (features, labels), (others, _) = (seen_twice(shipped.manifest, count, 1.5) for count in (60, 40))
    alone = calibrate(shipped.manifest, features, labels, np.zeros(120, int))
    both = Labels(np.r_[labels.people, [NOBODY] * 80], np.r_[labels.cameras, [2] * 80])
    assert calibrate(shipped.manifest, Features.join([features, others]), both, np.repeat([0, 1], [120, 80])) == alone
    assert alone.gallery_size == 60  # Half of the people are taken out for the trials.
