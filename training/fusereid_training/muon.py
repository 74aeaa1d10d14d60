"""Muon (Jordan et al., 2024) for convolutions: momentum, with each weight's update made nearly orthogonal.

torch's version takes only matrices, and timm's always computes in bf16, which crawls on a CPU without it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from fusereid_training.precision import has_bf16

MOMENTUM = 0.9
ITERATIONS = 4
_QUINTIC = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "pace": 1, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                # Channels-last weights flatten this way without a copy.
                gradient = weight.grad.permute(0, 2, 3, 1).flatten(1)
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(gradient)
                momentum = self.state[weight]["momentum"].lerp_(gradient, 1 - MOMENTUM)
                update = orthogonalise(gradient.lerp(momentum, MOMENTUM))
                # Scaled to the size of an AdamW step, so that one learning rate serves both.
                size = group["lr"] * 0.2 * max(update.shape) ** 0.5
                values = weight.permute(0, 2, 3, 1).mul_(1 - group["lr"] * group["weight_decay"])
                values.sub_(update.reshape(values.shape), alpha=size)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push the singular values towards one, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _QUINTIC
    x: Tensor = (matrix / (matrix.norm() + 1e-12)).to(torch.bfloat16 if has_bf16(matrix.device) else torch.float32)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
