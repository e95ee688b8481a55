"""MAFDNet's training losses. Equation numbers are the paper's."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from edgetailor_models.networks.staged import Exit


def exits_cross_entropy(exits: Sequence[Exit], labels: Tensor) -> Tensor:
    """Eq. 4, with every exit weighted 1."""
    return torch.stack([F.cross_entropy(exit.logits, labels) for exit in exits]).sum()


def fusion_loss(before: Tensor, after: Tensor, dead_zone: float = 0.1, linear_from: float = 1.0) -> Tensor:
    """Eq. 5: a Huber loss that ignores small differences."""
    huber = F.huber_loss(after, before, reduction="none", delta=linear_from)
    return (huber * ((after - before).abs() > dead_zone)).mean()


def content_loss(rebuilt: Sequence[Tensor], images: Tensor) -> Tensor:
    """Eq. 6 to 8: each stem scale must be able to rebuild the image at its own size."""
    errors = [F.mse_loss(guess.float(), F.adaptive_avg_pool2d(images, guess.shape[-1])) for guess in rebuilt]
    return torch.stack(errors).sum()


def distillation_loss(exits: Sequence[Exit], temperature: float = 2.0) -> Tensor:
    """Not in the paper: each early exit also learns the last one's odds."""
    teacher = (exits[-1].logits.detach().float() / temperature).softmax(1)
    terms = [
        F.kl_div((exit.logits.float() / temperature).log_softmax(1), teacher, reduction="batchmean")
        for exit in exits[:-1]
    ]
    return temperature * sum(terms, teacher.new_zeros(()))
