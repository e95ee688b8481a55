"""Random changes to a batch of normalised frames that leave each one's class as it is."""

import torch
from torch import Tensor
from torch.nn import functional as F

LEAST_CROP = 0.7  # of each side
CONTRAST_JITTER = 0.3
GAIN_JITTER = 0.1


def shift(images: Tensor) -> Tensor:
    """By up to an eighth of each side."""
    height, width = images.shape[2:]
    down, across = height // 8, width // 8
    padded = F.pad(images, (across, across, down, down), mode="replicate")
    tops, lefts = (torch.randint(2 * margin + 1, (len(images),)).tolist() for margin in (down, across))
    corners = zip(padded, tops, lefts, strict=True)
    return torch.stack([image[:, top : top + height, left : left + width] for image, top, left in corners])


def crop_and_relight(images: Tensor) -> Tensor:
    count = len(images)
    sides = LEAST_CROP + (1 - LEAST_CROP) * torch.rand(count, 2)
    view = torch.cat([torch.diag_embed(sides), ((1 - sides) * _spread(count, 2))[..., None]], 2).to(images.device)
    cropped = F.grid_sample(images, F.affine_grid(view, list(images.shape), False), "bilinear", "border", False)
    contrast, brightness = CONTRAST_JITTER * _spread(2, count, 1, 1, 1).to(images.device)
    return cropped * (1 + contrast) + brightness


def shift_and_scale(series: Tensor) -> Tensor:
    return shift(series) * (1 + GAIN_JITTER * _spread(*series.shape[:2], 1, 1).to(series.device))


def mirror(images: Tensor) -> Tensor:
    return torch.where(torch.rand(len(images), 1, 1, 1).to(images.device) < 0.5, images.flip(-1), images)


def _spread(*shape: int) -> Tensor:
    return 2 * torch.rand(shape) - 1


AUGMENTATIONS = {"shifts": shift, "crops and lighting": crop_and_relight, "shifts and gain": shift_and_scale}
