"""A foundation model whose features give the learner a second opinion. It never answers a frame."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgetailor_models.networks.pyramid import level

TEACHER = "vit_small_patch14_dinov2.lvd142m"
BATCH = 4
SIZES = (112, 168)  # for small inputs, and for those over the first size


class Teacher(nn.Module):
    def __init__(self, arch: str, size: int, **timm_options: Any) -> None:
        import timm

        super().__init__()
        model: Any = timm.create_model(arch, img_size=size, num_classes=0, **timm_options)
        self.model, self.arch, self.size = model, arch, size
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(model.pretrained_cfg[name])[:, None, None], False)
        self.eval().requires_grad_(False)

    def forward(self, frames: Tensor) -> Tensor:
        """From (N, H, W, 3) bytes to the class token and the mean patch, each of length 1 / sqrt(2)."""
        images = (frames.permute(0, 3, 1, 2).float() - self.get_buffer("mean")) / self.get_buffer("std")
        images = level(F.interpolate(images, (self.size, self.size), mode="bicubic", antialias=True))
        tokens = self.model.forward_features(images)
        parts = tokens[:, 0], tokens[:, self.model.num_prefix_tokens :].mean(1)
        return torch.cat([F.normalize(part) for part in parts], 1) / math.sqrt(2)

    def embed(self, frames: np.ndarray) -> np.ndarray:
        device = self.get_buffer("mean").device
        fast = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
        with torch.no_grad(), torch.autocast(device.type, enabled=fast):
            batches = [self(part.to(device)).float().cpu() for part in torch.tensor(frames).split(BATCH)]
        return torch.cat(batches).numpy()


def teacher_size(input_side: int) -> int:
    return SIZES[input_side > SIZES[0]]
