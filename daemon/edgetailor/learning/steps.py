"""EdgeTailor's gradient steps, taken on cached features so that they need no pass through the network.

They fit a linear map in front of each frozen classifier, which is then folded into it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from edgetailor.learning.objectives import balanced_focal_loss, mmd
from edgetailor.learning.workbench import PASSES_WITH_GRADIENT, Workbench
from edgetailor_models.bundle import Weights

STEPS = 30
LEARNING_RATE = 0.02
MOMENTUM = 0.9
DECAY = 0.1
MMD_WEIGHT = 1.0
REPLAY_WEIGHT = 1.0
LABEL_WEIGHT = 1.0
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


def take_steps(bench: Workbench, practice: Practice, labelled: Examples | None) -> Weights:
    weights = dict(practice.backbone)
    for exit in range(len(practice.replay.features)):
        names = [f"stages.{exit}.classifier.{part}" for part in ("weight", "bias")]
        classifier = [torch.from_numpy(bench.bundle.weights[name]) for name in names]
        weights |= zip(names, _fit_exit(bench, exit, *classifier, practice, labelled), strict=True)
    return weights


def _fit_exit(
    bench: Workbench, exit: int, weight: Tensor, bias: Tensor, practice: Practice, labelled: Examples | None
) -> tuple[np.ndarray, np.ndarray]:
    replay, target = practice.replay, practice.target
    source = replay.features[exit]
    counts = replay.labels.bincount(minlength=len(bias))
    # Centred and scaled inputs let one learning rate suit every model.
    centre = source.mean(0)
    scale = (source - centre).square().sum(1).mean().sqrt() + 1e-6
    bend, shift = (torch.zeros(shape, requires_grad=True) for shape in [(len(centre),) * 2, centre.shape])
    optimiser = torch.optim.SGD([bend, shift], LEARNING_RATE, MOMENTUM, weight_decay=DECAY)

    def mapped(features: Tensor) -> Tensor:
        bench.macs += PASSES_WITH_GRADIENT * len(features) * (bend.numel() + weight.numel())
        return features + (features - centre) / scale @ bend + shift

    for _ in range(STEPS):
        loss = REPLAY_WEIGHT * balanced_focal_loss(F.linear(mapped(source), weight, bias), replay.labels, counts)
        if target is not None:
            # The same classes on both sides, or the distance would measure the class mix.
            matching = source[torch.isin(replay.labels, target.labels)]
            if len(matching):
                loss = loss + MMD_WEIGHT * mmd(matching, mapped(target.features[exit]))
                bench.macs += PASSES_WITH_GRADIENT * (len(matching) + len(target.labels)) ** 2 * len(centre)
        if labelled is not None:
            trust = len(labelled.labels) / (len(labelled.labels) + LABELS_FOR_HALF_WEIGHT)
            logits = F.linear(mapped(labelled.features[exit]), weight, bias)
            loss = loss + LABEL_WEIGHT * trust * F.cross_entropy(logits, labelled.labels)
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_([bend, shift], 5.0)
        optimiser.step()

    with torch.no_grad():
        return (weight + weight @ bend.T / scale).numpy(), (bias + weight @ (shift - centre / scale @ bend)).numpy()
