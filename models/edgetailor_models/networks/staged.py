"""The one model contract: a list of stages, each ending in an exit."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from edgetailor_models.data.preprocess import InputSpec

# Tensors that stages hand on, by name. The first stage finds the normalised frames under IMAGE.
Carry = dict[str, Tensor]
IMAGE = "image"


class Exit(NamedTuple):
    logits: Tensor
    features: Tensor


class Stage(nn.Module):
    """Runs its blocks, which read and extend the carry, then classifies the tensor named `source`."""

    def __init__(self, blocks: Iterable[nn.Module], source: str, head: nn.Module, classifier: nn.Linear) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.source = source
        self.head = head
        self.classifier = classifier

    def forward(self, carry: Carry, shielded: bool = False) -> Exit:
        """If `shielded`, this exit's gradient stops short of the blocks."""
        for block in self.blocks:
            block(carry)
        features = self.head(carry[self.source].detach() if shielded else carry[self.source])
        if features.ndim == 4:
            features = features.mean((2, 3))
        return Exit(self.classifier(features), features)


class StagedNetwork(nn.Module):
    def __init__(self, stages: Iterable[Stage]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self.foreign_names: dict[str, str] = {}  # what tensors are called in the model that this was cut from

    def exits(self, carry: Carry) -> Iterator[Exit]:
        """Lazy, so a caller that stops early skips the later stages."""
        return (stage(carry) for stage in self.stages)

    def forward(self, images: Tensor) -> list[Exit]:
        return list(self.exits({IMAGE: images}))

    def attached_exits(self) -> list[Stage]:
        """Those whose heads were added to a model that was made without them."""
        return []

    def auxiliary_loss(self, carry: Carry, fusion: bool = True, content: bool = True) -> Tensor:
        """Training terms beyond cross-entropy, from the carry of a full pass."""
        return carry[IMAGE].new_zeros(())

    def norm_layers(self) -> dict[str, nn.Module]:
        kinds = nn.BatchNorm2d, nn.LayerNorm
        return {
            name: module
            for name, module in self.named_modules()
            if isinstance(module, kinds) and module.weight is not None
        }


def norm_inputs(norm: nn.Module, inputs: Tensor) -> Tensor:
    """What the layer scales and shifts, as (frames, places, channels). For LayerNorm, that is already standardised."""
    if inputs.ndim == 4 and (isinstance(norm, nn.BatchNorm2d) or type(norm).__name__.endswith("2d")):
        inputs = inputs.permute(0, 2, 3, 1)
    if isinstance(norm, nn.LayerNorm):
        inputs = nn.functional.layer_norm(inputs, norm.normalized_shape, eps=norm.eps)
    return inputs.reshape(len(inputs), -1, inputs.shape[-1])


def to_tensor(frames: np.ndarray, spec: InputSpec) -> Tensor:
    """The network's input for (N, H, W, C) frames, channels-last in memory."""
    return torch.from_numpy(spec.normalise(frames)).contiguous(memory_format=torch.channels_last)
