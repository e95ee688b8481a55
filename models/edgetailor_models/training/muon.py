"""Muon (Jordan et al. 2024), which needs far fewer epochs than SGD.

PyTorch's own takes no convolution weights, and timm's works in bfloat16, which many CPUs emulate 18 times slower.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ADAM_UPDATE_SIZE = 0.2  # scaling to this lets one learning rate serve both optimisers


def orthogonalise(matrix: Tensor) -> Tensor:
    """Push every singular value towards 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], lr: float, weight_decay: float, precision: torch.dtype) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})
        self.precision = precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
                velocity.lerp_(weight.grad, 1 - group["momentum"])
                matrix = weight.grad.lerp(velocity, group["momentum"]).flatten(1)
                update = orthogonalise(matrix.to(self.precision)).reshape(weight.shape)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=group["lr"] * ADAM_UPDATE_SIZE * max(matrix.shape) ** 0.5)
