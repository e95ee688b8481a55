"""The learner's copy of the network, and the meter that counts its work."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edgetailor_models.bundle import Bundle, Weights
from edgetailor_models.networks.architectures import load_weights, network_of, weights_of
from edgetailor_models.networks.staged import Exit, to_tensor
from edgetailor_models.runtime.devices import working_device

PASSES_WITH_GRADIENT = 3  # forward, and backward to both inputs and weights
LARGEST_PASS = 3_000_000  # input values; it bounds the memory of a pass that needs all its frames at once


class MeteredModel:
    def __init__(self, bundle: Bundle, cuda: bool = False) -> None:
        self.bundle, self.device = bundle, working_device(cuda)
        self.classes = len(bundle.manifest.classes)
        self.network = network_of(bundle).to(self.device)
        self.norms = self.network.norm_layers()
        self.replay = bundle.samples("replay")
        self.most_frames = max(16, LARGEST_PASS // self.replay.images[0].size)
        self.macs = 0
        self._pay: Callable[[float], None] = lambda macs: None
        self._prepaid = 0

    def pace(self, pay: Callable[[float], None]) -> None:
        """From now on `pay` is told of the work after each layer, and may wait."""

        def after_layer(layer: Any, inputs: Any, output: Tensor) -> None:
            if output.is_cuda:
                torch.cuda.synchronize()  # a GPU is shared by time slices, so serving gets in only between kernels
            macs = output.numel() * layer.weight[0].numel() * (PASSES_WITH_GRADIENT if output.requires_grad else 1)
            self._prepaid += macs
            pay(macs)

        self._pay = pay
        for layer in self.network.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.register_forward_hook(after_layer)

    def spend(self, macs: int) -> None:
        self.macs += macs
        self._pay(macs)

    def source(self, name: str) -> Tensor:
        return torch.from_numpy(self.bundle.weights[name]).to(self.device)

    def load(self, changes: Weights) -> None:
        """Make the network the bundle's, with `changes`."""
        load_weights(self.network, self.bundle.weights | changes)

    def changes(self) -> Weights:
        source = self.bundle.weights
        return {name: w for name, w in weights_of(self.network).items() if not np.array_equal(w, source[name])}

    def forward(self, frames: np.ndarray, substitutes: dict[str, Tensor] | None = None) -> list[Exit]:
        """Every exit's output, on the CPU, for (N, H, W, C) frames, with some tensors swapped for this pass alone."""
        images, self._prepaid = to_tensor(frames, self.bundle.manifest.input).to(self.device), 0
        exits = torch.func.functional_call(self.network, substitutes, images) if substitutes else self.network(images)
        passes = PASSES_WITH_GRADIENT if exits[-1].logits.requires_grad else 1
        self.macs += (macs := passes * len(frames) * self.bundle.manifest.full_macs)
        self._pay(max(0, macs - self._prepaid))
        return [Exit(exit.logits.cpu(), exit.features.cpu()) for exit in exits]


def all_finite(weights: Weights) -> bool:
    return all(np.isfinite(value).all() for value in weights.values())
