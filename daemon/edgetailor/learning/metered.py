"""The learner's copy of the network and its teacher, and the meter that counts their work."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from safetensors import numpy as safetensors
from torch import Tensor, nn

from edgetailor_models.bundle import TEACHER, Bundle, Weights, classifier_names
from edgetailor_models.networks.architectures import load_weights, network_of, weights_of
from edgetailor_models.networks.staged import Exit, to_tensor
from edgetailor_models.networks.teacher import Teacher
from edgetailor_models.runtime.devices import working_device
from edgetailor_models.runtime.ood import ClassGeometry

PASSES_WITH_GRADIENT = 3  # forward, and backward to both inputs and weights
LARGEST_PASS = 3_000_000  # input values; it bounds the memory of a pass that needs all its frames at once
QUICKEST_PASS = 600_000  # input values; larger batches fall out of the processor's cache

Features = list[np.ndarray]  # for each exit


class MeteredModel:
    def __init__(self, bundle: Bundle, cuda: bool = False) -> None:
        self.bundle, self.device = bundle, working_device(cuda)
        self.classes, self.exits = len(bundle.manifest.classes), range(len(bundle.manifest.stages))
        self.network = self._metered(network_of(bundle))
        self.norms = self.network.norm_layers()
        self.geometry = [ClassGeometry.stored(bundle.statistics, exit) for exit in self.exits]
        self.replay = bundle.samples("replay")
        self.most_frames = max(16, LARGEST_PASS // self.replay.store[0].size)
        self.macs = 0
        self.pay: Callable[[float], None] = lambda macs: None  # told of the work after each layer; it may wait

    def spend(self, macs: float) -> None:
        self.macs += int(macs)
        self.pay(macs)

    def source(self, name: str) -> Tensor:
        return torch.from_numpy(self.bundle.weights[name]).to(self.device)

    def load(self, changes: Weights) -> None:
        """Make the network the bundle's, with `changes`."""
        load_weights(self.network, self.bundle.weights | changes)

    def changes(self) -> Weights:
        """Matrices in half precision, which halves a version in memory and on disk."""
        source, weights = self.bundle.weights, weights_of(self.network)
        changed = {name: value for name, value in weights.items() if not np.array_equal(value, source[name])}
        return {name: value.astype(np.float16) if value.ndim > 1 else value for name, value in changed.items()}

    def forward(self, frames: np.ndarray, substitutes: dict[str, Tensor] | None = None) -> list[Exit]:
        """Every exit's output, on the CPU, for (N, H, W, C) frames, with some tensors swapped for this pass alone."""
        images, before = to_tensor(frames, self.bundle.manifest.input).to(self.device), self.macs
        exits = torch.func.functional_call(self.network, substitutes, images) if substitutes else self.network(images)
        passes = PASSES_WITH_GRADIENT if exits[-1].logits.requires_grad else 1
        self._settle(before, passes * len(frames) * self.bundle.manifest.full_macs)
        return [Exit(exit.logits.cpu(), exit.features.cpu()) for exit in exits]

    def features(self, backbone: Weights, frames: np.ndarray) -> Features:
        self.load(backbone)
        parts = [self.forward(part) for part in np.array_split(frames, -(-frames.size // QUICKEST_PASS)) if len(part)]
        return [np.concatenate([part[exit].features for part in parts]) for exit in self.exits]

    def classifier(self, heads: Weights, exit: int) -> tuple[np.ndarray, np.ndarray]:
        weight, bias = (heads.get(name, self.bundle.weights[name]) for name in classifier_names(exit))
        return weight, bias

    def logits(self, heads: Weights, features: Features, exit: int = -1) -> np.ndarray:
        weight, bias = self.classifier(heads, self.exits[exit])
        return features[exit] @ weight.T + bias

    def ask_teacher(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its features and its logits."""
        (teacher, weight, bias), spec, before = self._teacher, self.bundle.manifest.teacher, self.macs
        features = teacher.embed(frames)
        self._settle(before, len(frames) * spec.macs if spec else 0)
        return features, features @ weight.T + bias

    @cached_property
    def _teacher(self) -> tuple[Teacher, np.ndarray, np.ndarray]:
        spec, tensors = self.bundle.manifest.teacher, safetensors.load(self.bundle.read(TEACHER))
        assert spec is not None
        weight, bias = tensors.pop("head.weight"), tensors.pop("head.bias")
        teacher = Teacher(spec.arch, spec.size)
        teacher.load_state_dict({name: torch.from_numpy(value) for name, value in tensors.items()})
        return self._metered(teacher), weight, bias

    def _metered(self, network: Any) -> Any:
        def after_layer(layer: Any, inputs: Any, output: Tensor) -> None:
            if output.is_cuda:
                torch.cuda.synchronize()  # a GPU is shared by time slices, so serving gets in only between kernels
            self.spend(output.numel() * layer.weight[0].numel() * (PASSES_WITH_GRADIENT if output.requires_grad else 1))

        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_hook(after_layer)
        return network.to(self.device)

    def _settle(self, before: int, cost: int) -> None:
        """For what the layers' hooks don't see, such as attention."""
        self.spend(max(0, cost - (self.macs - before)))


def all_finite(weights: Weights) -> bool:
    return all(np.isfinite(value).all() for value in weights.values())
