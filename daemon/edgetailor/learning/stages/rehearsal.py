"""Refits the network, in closed form, to see corrupted source images as the frozen network sees the clean ones."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.stages.contract import Candidate, Examples, Round, Source
from edgetailor.learning.stages.statistics import Moments, before_each, matching, moments_of
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.networks.staged import Exit

LARGEST_FAN_IN = 300  # wider layers cost the most, and overfit the few positions that they see
PATCHES_A_WEIGHT = 12
LEAST_PATCHES_A_WEIGHT = 8
FEWEST_PATCHES = 1500
RIDGE = 0.07
LEAST_SKILL = 0.15  # of the way from guessing to perfect
FIRST_LAYER_RIDGE = 0.003  # neighbouring pixels are so alike that a stronger pull would forbid sharpening


@dataclass(frozen=True)
class LayerTargets:
    """Source images, and what the frozen network makes of them. One set serves every camera and condition."""

    data: Labelled
    places: dict[str, tuple[Tensor, ...]]  # image, row and column of each sampled output of a convolution
    outputs: dict[str, Tensor]
    moments: dict[str, Moments]


def rehearse(candidate: Candidate, round: Round) -> Candidate:
    """It gives the candidate back if even the refitted network can't tell the corrupted images apart."""
    model, source, plan = round.model, round.source, round.rehearsal
    if plan is None:
        return candidate
    targets = layer_targets(source, plan.images[: model.most_frames])
    corrupted = source.corrupt(source.corruption_of(round.buffer_frames), targets.data.images, round.rng)
    model.load(candidate.warm_start)
    exits = refit_layers(model, targets, corrupted, plan.rate if candidate.warm_start else 1.0)
    accuracy = np.mean(exits[-1].logits.argmax(1).numpy() == targets.data.labels)
    if (accuracy * model.classes - 1) / (model.classes - 1) < LEAST_SKILL:
        return candidate
    backbone, replay = model.changes(), Examples([exit.features.numpy() for exit in exits], targets.data.labels)
    warm_start = {} if plan is round.settings.rehearsals[-1] else backbone
    return replace(candidate, backbone=backbone, heads={}, replay=replay, warm_start=warm_start)


def _refittable(network: nn.Module) -> dict[str, nn.Module]:
    """The first convolution always counts, since it alone can undo a blur: in a transformer, it is the only one."""
    plain = [
        (name, each)
        for name, each in network.named_modules()
        if type(each) is nn.Conv2d and each.groups == 1 and each.dilation == (1, 1)
    ]
    return dict(plain[:1] + [(name, each) for name, each in plain if each.weight[0].numel() <= LARGEST_FAN_IN])


@lru_cache(maxsize=4)
def layer_targets(source: Source, which: range) -> LayerTargets:
    model, data = source.model, source.images(which)
    targets = LayerTargets(data, {}, {}, {})
    rng = np.random.default_rng(0)

    def sample(name: str, convolution: Any, inputs: Tensor) -> None:
        windows = _windows(convolution, inputs)
        available, fan_in = windows.shape[:3].numel(), convolution.weight[0].numel()
        if available < LEAST_PATCHES_A_WEIGHT * fan_in:
            return
        count = min(available, max(FEWEST_PATCHES, PATCHES_A_WEIGHT * fan_in))
        chosen = np.sort(rng.choice(available, count, replace=False))
        targets.places[name] = places = tuple(map(torch.from_numpy, np.unravel_index(chosen, windows.shape[:3])))
        targets.outputs[name] = windows[places].flatten(1) @ _as_matrix(convolution.weight).T
        model.spend(count * convolution.weight.numel())

    def measure(name: str, norm: Any, inputs: Tensor) -> None:
        targets.moments[name] = moments_of(norm, inputs)

    model.load({})
    with before_each(_refittable(model.network), sample), before_each(model.norms, measure):
        model.forward(data.images)
    return targets


def refit_layers(model: MeteredModel, targets: LayerTargets, degraded: np.ndarray, rate: float) -> list[Exit]:
    """One pass over the degraded images, moving each layer `rate` of the way to its fit before it runs."""

    def refit(name: str, convolution: Any, inputs: Tensor) -> None:
        patches = _windows(convolution, inputs)[targets.places[name]].flatten(1)
        source = _as_matrix(model.source(f"{name}.weight"))
        ridge = FIRST_LAYER_RIDGE if name == next(iter(targets.places)) else RIDGE
        fitted = ridge_fit(patches, targets.outputs[name], source, ridge)
        channels_last = convolution.weight.permute(0, 2, 3, 1)
        channels_last.lerp_(fitted.reshape(channels_last.shape), rate)
        count, fan_in = patches.shape
        model.spend((count + fan_in) * fan_in * (fan_in + len(source)))

    sampled = {name: model.network.get_submodule(name) for name in targets.places}
    with before_each(sampled, refit), matching(model, targets.moments):
        return model.forward(degraded)


def ridge_fit(inputs: Tensor, targets: Tensor, prior: Tensor, strength: float) -> Tensor:
    """The weights that best give `targets`, up to a constant, while staying near `prior`."""
    centred = inputs - inputs.mean(0)
    # The system is small, and on some Jetson builds of torch every solver fails on the GPU.
    gram, moments, start = (each.cpu().double() for each in (centred.T @ centred, centred.T @ targets, prior.T))
    pull = strength * gram.diagonal().mean() + 1e-9
    gram.diagonal().add_(pull)
    return torch.linalg.solve_ex(gram, moments + pull * start).result.T.float().to(inputs.device)


def _windows(convolution: Any, inputs: Tensor) -> Tensor:
    """A view of every patch that the convolution reads: image, row, column, then the patch, channels last."""
    (height, width), (down, across), (top, left) = convolution.kernel_size, convolution.stride, convolution.padding
    padded = F.pad(inputs, (left, left, top, top)) if top or left else inputs
    return padded.unfold(2, height, down).unfold(3, width, across).permute(0, 2, 3, 4, 5, 1)


def _as_matrix(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1).flatten(1)
