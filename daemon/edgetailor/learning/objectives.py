"""EdgeTailor's losses."""

import torch
from torch import Tensor
from torch.nn import functional as F

BETA = 0.999
GAMMA = 2.0
WRONG_LABEL_ODDS = 0.003
BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)


def mmd(source: Tensor, target: Tensor) -> Tensor:
    """Algorithm 1's distance: squared maximum mean discrepancy under five Gaussian kernels."""
    both = torch.cat([source, target])
    norms = both.square().sum(1)
    distances = (norms[:, None] + norms - 2 * both @ both.T).clamp(min=0)
    scale = distances.detach().mean() + 1e-12
    kernel = torch.stack([torch.exp(-distances / (scale * width)) for width in BANDWIDTHS]).sum(0)
    signs = torch.cat([torch.full((len(source),), 1 / len(source)), torch.full((len(target),), -1 / len(target))])
    return signs @ kernel @ signs


def class_balance(counts: Tensor) -> Tensor:
    """Eq. 1's class factor (Cui et al. 2019), scaled so that it averages 1 over the counted samples."""
    factor = (1 - BETA) / (1 - BETA ** counts.clamp(min=1).double())
    return (factor * counts.sum() / (factor * counts).sum()).float()


def balanced_focal_loss(logits: Tensor, labels: Tensor, counts: Tensor) -> Tensor:
    """Eq. 1, where `counts` gives each class's size in the set that the batch was drawn from."""
    surprise = F.cross_entropy(logits, labels, reduction="none")
    return (class_balance(counts)[labels] * (1 - torch.exp(-surprise)) ** GAMMA * surprise).mean()


def forgiving_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """For operators' labels: one that the model finds all but impossible is likelier a slip, and pulls little."""
    return -torch.log(logits.softmax(1).gather(1, labels[:, None])[:, 0] + WRONG_LABEL_ODDS)
