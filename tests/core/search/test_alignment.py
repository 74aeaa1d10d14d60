import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fusereid.model.features import Features, unit
from fusereid.search.alignment import aligned_distance, alignment_path, part_costs
from fusereid.search.ranking import rank


def every_path(parts):
    for downs in itertools.combinations(range(2 * parts - 2), parts - 1):
        path = [(0, 0)]
        for step in range(2 * parts - 2):
            i, j = path[-1]
            path.append((i + 1, j) if step in downs else (i, j + 1))
        yield path


def equation_1(f, g):
    grown = math.exp(math.dist(f, g))
    return (grown - 1) / (grown + 1)


@given(parts=st.integers(1, 6), seed=st.integers(0, 2**32 - 1))
def test_the_dp_equals_enumeration_of_all_paths(parts, seed):
    first, second = unit(np.random.default_rng(seed).normal(size=(2, parts, 5)))
    totals = {tuple(p): sum(equation_1(first[i], second[j]) for i, j in p) for p in every_path(parts)}
    cosine = first @ second.T

    assert len(totals) == math.comb(2 * parts - 2, parts - 1)
    assert aligned_distance(cosine) * (2 * parts - 1) == pytest.approx(min(totals.values()), abs=1e-4)
    assert totals[tuple(alignment_path(cosine))] == pytest.approx(min(totals.values()), abs=1e-4)


def test_torch_gives_what_numpy_gives_and_a_finite_gradient_at_zero_distance():
    parts = unit(np.random.default_rng(0).normal(size=(7, 6, 8)))
    cosine = torch.tensor(parts @ parts[0].T, requires_grad=True)
    distances = aligned_distance(cosine, torch)
    distances.sum().backward()

    np.testing.assert_allclose(distances.detach(), aligned_distance(parts @ parts[0].T), atol=1e-6)
    assert cosine.grad.isfinite().all()


def test_a_crop_is_not_at_aligned_distance_zero_from_itself():
    # Orthogonal parts: 3 steps on the diagonal cost nothing, and the 2 between them tanh(√2 / 2) each.
    assert part_costs(np.zeros(1)) == pytest.approx(0.608859)
    assert aligned_distance(np.eye(3)) == pytest.approx(2 * 0.608859 / 5, abs=1e-5)


def test_the_re_rank_prefers_the_candidate_whose_parts_come_in_the_right_order():
    head_to_foot = np.eye(4, dtype=np.float32)
    query = Features(unit(np.array([[1, 0]])), head_to_foot[None])
    candidates = Features(unit(np.array([[1, 0.1], [1, 0.2]])), np.stack([head_to_foot[::-1], head_to_foot]))

    assert rank(query, candidates, 0).order.tolist() == [0, 1]
    ranking = rank(query, candidates, 2)
    assert ranking.order.tolist() == [1, 0]
    np.testing.assert_allclose(ranking.distance, ranking.global_distance + 2 * ranking.local_distance)
