"""Normalisation statistics that follow the camera and not the mix of classes in front of it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.stages.contract import Candidate, Round
from edgetailor_models.networks.staged import norm_inputs

EM_ROUNDS = 8
EM_SHARE = 0.7
FEWEST_KNOWN_FRAMES = 16
LAYER_NORM_FLOOR = 0.01

Moments = tuple[Tensor, Tensor]  # each channel's mean and variance


def match_statistics(candidate: Candidate, round: Round) -> Candidate:
    """The class mix comes from the rehearsed network, which owes nothing to any mix. So it can't lock in."""
    model, plan = round.model, round.rehearsal
    if plan is None or not plan.statistics_rate:
        return candidate
    first_look = round.guard.read(candidate.backbone, round.buffer)
    known = np.flatnonzero(~first_look.unknown)
    if len(known) < FEWEST_KNOWN_FRAMES:
        return candidate
    model.load(candidate.backbone)
    with matching(model, expected_moments(model, estimate_mix(first_look.probabilities[known])), plan.statistics_rate):
        model.forward(round.buffer_frames[known])
    return replace(candidate, backbone=model.changes(), heads={})


def moments_of(norm: nn.Module, inputs: Tensor) -> Moments:
    values = norm_inputs(norm, inputs)
    mean = values.mean((0, 1))
    return mean, (values.square().mean((0, 1)) - mean.square()).clamp(min=0)


def matched_statistics(source: Moments, expected: Moments, seen: Moments, eps: float) -> Moments:
    """Statistics that normalise `seen` to what the `source` statistics would make of `expected`."""
    ratio = (seen[1] + eps) / (expected[1] + eps)
    return seen[0] - (expected[0] - source[0]) * ratio.sqrt(), (source[1] + eps) * ratio - eps


def estimate_mix(probabilities: np.ndarray) -> np.ndarray:
    """Class shares by EM from a uniform start, tempered by the mean prediction."""
    mix = plain = probabilities.mean(0)
    for _ in range(EM_ROUNDS):
        weighted = probabilities * mix + 1e-12
        mix = (weighted / weighted.sum(1, keepdims=True)).mean(0)
    return EM_SHARE * mix + (1 - EM_SHARE) * plain


def expected_moments(model: MeteredModel, mix: np.ndarray) -> dict[str, Moments]:
    """What each normalisation layer would see of source images in this class mix."""
    expected = {}
    for name in model.norms:
        mixed = np.tensordot(mix, model.bundle.statistics[f"{name}.moments"], 1)
        mean, square = torch.from_numpy(mixed).float().to(model.device)
        expected[name] = mean, (square - mean.square()).clamp(min=0)
    return expected


@contextmanager
def before_each(modules: Mapping[str, nn.Module], action: Callable[[str, Any, Tensor], None]) -> Iterator[None]:
    """Calls `action(name, module, input)` as each module is about to run."""
    names = {module: name for name, module in modules.items()}
    hooks = [
        module.register_forward_pre_hook(lambda module, inputs: action(names[module], module, inputs[0]))
        for module in names
    ]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()


@contextmanager
def matching(model: MeteredModel, expected: Mapping[str, Moments], rate: float = 1.0) -> Iterator[None]:
    """During a forward pass, moves each layer's statistics before it runs, so later layers see the result."""

    def match(name: str, norm: Any, activations: Tensor) -> None:
        seen = moments_of(norm, activations)
        if isinstance(norm, nn.LayerNorm):
            # It keeps no statistics, so the same correction goes into its scale and shift.
            mean, variance = matched_statistics((seen[0] * 0, seen[0] * 0 + 1), expected[name], seen, LAYER_NORM_FLOOR)
            scale = model.source(f"{name}.weight") * ((1 + LAYER_NORM_FLOOR) / (variance + LAYER_NORM_FLOOR)).sqrt()
            norm.weight.lerp_(scale, rate)
            if norm.bias is not None:
                norm.bias.lerp_(model.source(f"{name}.bias") - mean * scale, rate)
        else:
            source = model.source(f"{name}.running_mean"), model.source(f"{name}.running_var")
            mean, variance = matched_statistics(source, expected[name], seen, norm.eps)
            norm.running_mean.lerp_(mean, rate)
            norm.running_var.lerp_(variance.clamp(min=0), rate)

    with before_each(model.norms, match):
        yield
