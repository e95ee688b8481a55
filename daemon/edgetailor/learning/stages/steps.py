"""EdgeTailor's gradient steps, taken on cached features so that they need no pass through the network.

They fit a linear map in front of each frozen classifier, which is then folded into it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edgetailor.learning.metered import PASSES_WITH_GRADIENT, MeteredModel
from edgetailor.learning.objectives import balanced_focal_loss, forgiving_cross_entropy, mmd
from edgetailor_models.bundle import Weights

STEPS = 30
MOMENTUM = 0.9
# For a feature map's bend, shift and fade. Only labels can say that the classes' shares or the confidence are wrong.
UNLABELLED_RATES = (0.03, 0.03, 0.0)
LABELLED_RATES = (0.03, 0.3, 0.01)
DECAYS = (0.1, 0.02, 0.0)
LONGEST_GRADIENT = 5.0
REPLAY_WEIGHT = 0.3
LABELS_FOR_HALF_WEIGHT = 8


@dataclass(frozen=True)
class Examples:
    features: list[Tensor]  # for each exit
    labels: Tensor


@dataclass(frozen=True)
class Practice:
    """A backbone, and what it makes of labelled source images and of the tail buffer, balanced by SMOTE."""

    backbone: Weights
    replay: Examples
    target: Examples | None

    @property
    def moves_only_centroids(self) -> bool:
        return bool(self.backbone) and all(".classifier." in name for name in self.backbone)


def classifier_names(exit: int) -> tuple[str, str]:
    return f"stages.{exit}.classifier.weight", f"stages.{exit}.classifier.bias"


def take_steps(model: MeteredModel, practice: Practice, labelled: Examples | None) -> Weights:
    weights = dict(practice.backbone)
    for exit in range(len(practice.replay.features)):
        names = classifier_names(exit)
        weight, bias = (torch.from_numpy((model.bundle.weights | practice.backbone)[name]) for name in names)
        weights |= zip(names, _fit_exit(model, exit, weight, bias, practice, labelled), strict=True)
    return weights


class FeatureMap:
    """Starts as the identity. `fade` scales all of a feature's offset, so labels can undo overconfidence."""

    def __init__(self, source: Tensor) -> None:
        # Centred and scaled inputs let one learning rate suit every model.
        self._centre = source.mean(0)
        self._scale = (source - self._centre).square().sum(1).mean().sqrt() + 1e-6
        self._identity = torch.eye(source.shape[1])
        self.bend = torch.zeros_like(self._identity, requires_grad=True)
        self.shift = torch.zeros_like(self._centre, requires_grad=True)
        self.fade = torch.zeros((), requires_grad=True)

    def matrix_and_offset(self) -> tuple[Tensor, Tensor]:
        change = self.bend / self._scale + self.fade * self._identity
        return self._identity + change, self.shift - self._centre @ change


def _fit_exit(
    model: MeteredModel, exit: int, weight: Tensor, bias: Tensor, practice: Practice, labelled: Examples | None
) -> tuple[np.ndarray, np.ndarray]:
    replay, target = practice.replay, practice.target
    source, counts = replay.features[exit], replay.labels.bincount(minlength=len(bias))
    # The same classes on both sides, or the distance would measure the class mix.
    matching = source[torch.isin(replay.labels, target.labels)] if target else source[:0]
    mapping = FeatureMap(source)
    parameters = [mapping.bend, mapping.shift, mapping.fade]
    velocities = [torch.zeros_like(value) for value in parameters]

    for step in range(STEPS + 1):
        matrix, offset = mapping.matrix_and_offset()
        folded = weight @ matrix.T, bias + weight @ offset
        if step == STEPS:
            break
        loss = REPLAY_WEIGHT * balanced_focal_loss(F.linear(source, *folded), replay.labels, counts)
        if target and len(matching):
            loss = loss + mmd(matching, target.features[exit] @ matrix + offset)
        if labelled:
            trust = len(labelled.labels) / (len(labelled.labels) + LABELS_FOR_HALF_WEIGHT)
            loss = loss + trust * forgiving_cross_entropy(F.linear(labelled.features[exit], *folded), labelled.labels)
        _descend(
            parameters,
            torch.autograd.grad(loss, parameters),
            velocities,
            LABELLED_RATES if labelled else UNLABELLED_RATES,
        )

    targets, width = len(target.labels) if target else 0, source.shape[1]
    rows = len(source) + width + (len(labelled.labels) if labelled else 0)
    macs = rows * weight.numel() + (targets * width + (len(matching) + targets) ** 2) * width
    model.spend(STEPS * PASSES_WITH_GRADIENT * macs)
    return folded[0].detach().numpy(), folded[1].detach().numpy()


@torch.no_grad()
def _descend(
    parameters: list[Tensor], gradients: tuple[Tensor, ...], velocities: list[Tensor], rates: tuple[float, ...]
) -> None:
    """SGD with momentum. The first use of torch.optim loads the compiler, which would stall adapting for seconds."""
    length = sum(float(gradient.square().sum()) for gradient in gradients) ** 0.5
    clip = LONGEST_GRADIENT / max(length, LONGEST_GRADIENT)
    for value, gradient, velocity, rate, decay in zip(parameters, gradients, velocities, rates, DECAYS, strict=True):
        value.sub_(velocity.mul_(MOMENTUM).add_(clip * gradient + decay * value), alpha=rate)
