"""Linear maps that make the descriptor and the parts small enough to store by the million."""

import torch
from torch import Tensor, nn

from fusereid.model.features import Integers
from fusereid_training.evaluation.metrics import NOBODY

SHRINKAGE = 1.0
"""Added to each direction's spread within a person, in units of the mean spread. Higher whitens less."""


def fit_compaction(vectors: Tensor, people: Integers, dimensions: int) -> nn.Linear:
    """Keep the main directions of [N, P, D] vectors, and damp those along which one person's crops differ."""
    flat = vectors.flatten(0, 1).double()
    main = torch.linalg.eigh(flat.T @ flat).eigenvectors[:, -dimensions:]
    known = torch.from_numpy(people != NOBODY)
    _, person, counts = torch.from_numpy(people)[known].unique(return_inverse=True, return_counts=True)
    reduced = vectors[known].double() @ main
    means = reduced.new_zeros(len(counts), *reduced.shape[1:]).index_add_(0, person, reduced)
    residuals = (reduced - (means / counts[:, None, None])[person]).flatten(0, 1)
    spread, axes = torch.linalg.eigh(residuals.T @ residuals)
    gains = (spread / spread.mean().clamp(min=1e-12) + SHRINKAGE).rsqrt()
    layer = nn.Linear(main.shape[0], main.shape[1], bias=False).requires_grad_(False)
    layer.weight.copy_((main @ (axes * gains) @ axes.T).T)
    return layer
