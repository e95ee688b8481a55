"""MAFDNet for photos: a pretrained backbone at a coarse resolution, then another at a fine one, fused with it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgetailor_models.networks.staged import IMAGE, Carry, Stage, StagedNetwork

COARSE_SHARE = 0.6  # of the side, so about a third of the work
COARSE_WEIGHT = 0.25  # coarse features vary more and say less, so at full weight they would drown the fine ones
STRIDE = 32
LEVELLING = 0.75  # short of 1, so that brightness can still tell classes apart
LEAST_VARIANCE = 1e-3


def level(images: Tensor) -> Tensor:
    """Takes out most of each picture's own brightness and contrast, as a camera's automatic gain would."""
    mean = images.mean((1, 2, 3), keepdim=True)
    centred = images - mean
    variance = (centred * centred).mean((1, 2, 3), keepdim=True)
    return centred * (variance + LEAST_VARIANCE) ** (-LEVELLING / 2) + (1 - LEVELLING) * mean


class Subnet(nn.Module):
    """Its features are the backbone's, pooled, after those of the `coarser` subnet."""

    def __init__(self, model: Any, size: tuple[int, int] | None, output: str, coarser: str | None = None) -> None:
        super().__init__()
        # The layers after pooling are half of the weights, and are of use only for ImageNet's own classes.
        self.trunk = nn.Sequential(model.conv_stem, model.bn1, model.blocks)
        self.size, self.output, self.coarser = size, output, coarser

    def forward(self, carry: Carry) -> None:
        images = F.interpolate(carry[IMAGE], self.size, mode="bilinear") if self.size else carry[IMAGE]
        features = self.trunk(level(images)).mean((2, 3))
        carry[self.output] = torch.cat([COARSE_WEIGHT * carry[self.coarser], features], 1) if self.coarser else features


class Pyramid(StagedNetwork):
    def __init__(self, coarse: Any, fine: Any, size: tuple[int, int], classes: int) -> None:
        height, width = (max(1, round(COARSE_SHARE * side / STRIDE)) * STRIDE for side in size)
        subnets = [Subnet(coarse, (height, width), "coarse"), Subnet(fine, None, "fused", "coarse")]
        super().__init__(
            Stage([subnet], subnet.output, nn.Identity(), nn.Linear(number * fine.num_features, classes))
            for number, subnet in enumerate(subnets, 1)
        )
