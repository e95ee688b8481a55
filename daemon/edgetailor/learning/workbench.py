"""The learner's copy of the network, and the meter that counts its work."""

import numpy as np
import torch
from torch import Tensor

from edgetailor_models.architectures import load_weights, network_of, weights_of
from edgetailor_models.bundle import Bundle, Weights
from edgetailor_models.staged import Exit, to_tensor

PASSES_WITH_GRADIENT = 3  # forward, and backward to both inputs and weights


class Workbench:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.classes = len(bundle.manifest.classes)
        self.network = network_of(bundle)
        self.norms = self.network.norm_layers()
        self.replay = bundle.samples("replay")
        self.macs = 0

    def load(self, changes: Weights) -> None:
        """Make the network the bundle's, with `changes`."""
        load_weights(self.network, self.bundle.weights | changes)

    def changes(self) -> Weights:
        source = self.bundle.weights
        return {name: w for name, w in weights_of(self.network).items() if not np.array_equal(w, source[name])}

    def forward(self, frames: np.ndarray, substitutes: dict[str, Tensor] | None = None) -> list[Exit]:
        """Every exit's output for (N, H, W, 3) frames, with some tensors swapped for this pass alone."""
        images = to_tensor(frames, self.bundle.manifest.input)
        exits = torch.func.functional_call(self.network, substitutes, images) if substitutes else self.network(images)
        passes = PASSES_WITH_GRADIENT if exits[-1].logits.requires_grad else 1
        self.macs += passes * len(frames) * self.bundle.manifest.full_macs
        return exits


def all_finite(weights: Weights) -> bool:
    return all(np.isfinite(value).all() for value in weights.values())
