import numpy as np
import pytest

from fusereid.model.quantisation import LARGEST, round_kernels


@pytest.mark.parametrize(("side", "summed"), [(7, (2, 3)), (3, (2, 3)), (1, 1)])
def test_rounding_keeps_each_kernels_sum_and_moves_no_weight_a_whole_step(side, summed):
    weights = np.random.default_rng(0).uniform(-LARGEST, LARGEST, (20, 30, side, side)).astype(np.float32)
    errors = round_kernels(weights) - weights
    assert np.abs(errors).max() < 1
    assert np.abs(errors.sum(summed)).max() < 0.501
    assert np.abs((weights.round() - weights).sum(summed)).max() > 1


def test_whole_numbers_and_the_extremes_stay_as_they_are():
    weights = np.float32([-LARGEST - 1e-5, LARGEST + 1e-5, 0, 0, 3, -3, 1, 2, -7]).reshape(1, 1, 3, 3)
    assert np.array_equal(round_kernels(weights), weights.round())
