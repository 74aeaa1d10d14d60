"""Muon (Jordan et al., 2024) for convolutions: momentum, with each weight's update made nearly orthogonal.

torch's version takes only matrices, and timm's always computes in bf16, which crawls on a CPU without it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from fusereid_training.loop.precision import has_bf16

MOMENTUM = 0.9
ITERATIONS = 4
_QUINTIC = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        # Weights of one shape are updated together, since a GPU is slowed by the number of its calls.
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in weights:
            by_shape.setdefault(weight.shape, []).append(weight)
        groups = [{"params": alike} for alike in by_shape.values()]
        super().__init__(groups, {"lr": 0.0, "pace": 1, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = group["params"]
            gradients = torch.stack([weight.grad.permute(0, 2, 3, 1).flatten(1) for weight in alike])
            state = self.state[alike[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            momentum = state["momentum"].lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalise(gradients.lerp_(momentum, MOMENTUM))
            # Scaled to the size of an AdamW step, so that one learning rate serves both.
            size = group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(alike, updates, strict=True):
                # Channels-last weights take this order without a copy.
                values = weight.permute(0, 2, 3, 1).mul_(1 - group["lr"] * group["weight_decay"])
                values.sub_(update.reshape(values.shape), alpha=size)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of [N, rows, columns] matrices towards one, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = _QUINTIC
    x: Tensor = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    x = x.to(torch.bfloat16 if has_bf16(x.device) else torch.float32)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
