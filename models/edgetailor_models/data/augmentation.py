"""Random changes to a batch of (N, C, H, W) frames, on the 0 to 1 scale, that leave each one's class as it is."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

LEAST_CROP = 0.7  # of each side
GAIN_JITTER = 0.1
SPOILT_SHARE = 0.65
# Of the spoilt copies. Each is a minority, so a class told by colour or brightness keeps its mark in most copies.
GREY, NEGATIVE, HAZY, BLURRED, UNEVEN, DARK, NOISY = 0.4, 0.1, 0.3, 0.45, 0.45, 0.3, 0.55
TINT = 0.12
WIDEST_BLUR = 0.23  # times the square root of the side
DARKEST_GAIN = 0.1
MOST_NOISE = 0.09


def shift(images: Tensor) -> Tensor:
    """By up to an eighth of each side."""
    height, width = images.shape[2:]
    down, across = height // 8, width // 8
    padded = F.pad(images, (across, across, down, down), mode="replicate")
    tops, lefts = (torch.randint(2 * margin + 1, (len(images),)).tolist() for margin in (down, across))
    corners = zip(padded, tops, lefts, strict=True)
    return torch.stack([image[:, top : top + height, left : left + width] for image, top, left in corners])


def shift_and_scale(series: Tensor) -> Tensor:
    gain = 1 + GAIN_JITTER * _spread(*series.shape[:2], 1, 1).to(series.device)
    return (shift(series) - 0.5) * gain + 0.5


def crop_and_spoil(images: Tensor) -> Tensor:
    count = len(images)
    sides = LEAST_CROP + (1 - LEAST_CROP) * torch.rand(count, 2)
    view = torch.cat([torch.diag_embed(sides), ((1 - sides) * _spread(count, 2))[..., None]], 2).to(images.device)
    grid = F.affine_grid(view, list(images.shape), False)
    return _spoil_some(F.grid_sample(images, grid, "bilinear", "border", False))


def shift_and_spoil(images: Tensor) -> Tensor:
    return _spoil_some(shift(images))


def spoil(image: Tensor) -> Tensor:
    """One (3, H, W) picture as a worse camera would see it, in the order that light meets each fault."""
    grey = _chance(GREY)
    if grey:  # an infrared camera weighs the colours in its own way, and a thermal one may show dark things bright
        weights = (torch.rand(3, 1, 1) + 0.1).to(image.device)
        image = (image * weights / weights.sum()).sum(0, keepdim=True)
        image = 1 - image if _chance(NEGATIVE / GREY) else image
    else:
        image = image * (1 + TINT * _spread(3, 1, 1)).to(image.device)
    if _chance(HAZY):
        cover = (_between(0.1, 0.7) + _between(0, 0.6) * _smooth_field(image, int(_between(3, 10)))).clamp(0, 0.95)
        image = image + cover * (_between(0.3, 0.9) - image)
    if _chance(BLURRED):
        image = _blur(image, _between(0.1, 1) * WIDEST_BLUR * image.shape[-1] ** 0.5)
    if _chance(UNEVEN):
        rows, columns = (torch.linspace(-1, 1, side).to(image.device) + _between(-0.4, 0.4) for side in image.shape[1:])
        image = image * torch.exp(-_between(0, 1.5) * (rows[:, None] ** 2 + columns**2))
    gain = DARKEST_GAIN ** _between(0, 1) if _chance(DARK) else _between(0.8, 1.3)
    image = gain * image.clamp(min=0) ** (1.5 ** _between(-1, 1))
    if _chance(NOISY):
        grain = _blur(torch.randn_like(image), _between(0.1, 1))  # a camera's own processing clumps its noise
        image = image + grain * (_between(0, MOST_NOISE) * gain**0.5 / grain.std())
    return image.clamp(0, 1).expand(3, -1, -1)


def with_faults(frames: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """A copy of (N, H, W, 3) bytes in which the `chosen` are spoilt, the same way every time."""
    frames = frames.copy()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        for index in np.flatnonzero(chosen):
            frames[index] = (
                (255 * spoil(torch.from_numpy(frames[index]).permute(2, 0, 1) / 255)).round().permute(1, 2, 0)
            )
    return frames


def mirror(images: Tensor) -> Tensor:
    return torch.where(torch.rand(len(images), 1, 1, 1).to(images.device) < 0.5, images.flip(-1), images)


def _spoil_some(images: Tensor) -> Tensor:
    return torch.stack([spoil(image) if _chance(SPOILT_SHARE) else image for image in images])


def _blur(image: Tensor, sigma: float) -> Tensor:
    def matrix(side: int) -> Tensor:
        places = torch.arange(side)
        weights = torch.exp(-0.5 * ((places[:, None] - places) / sigma).square().clamp(max=50))
        return (weights / weights.sum(1, keepdim=True)).to(image.device)

    return matrix(image.shape[1]) @ image @ matrix(image.shape[2]).T


def _smooth_field(image: Tensor, cells: int) -> Tensor:
    return F.interpolate(torch.randn(1, 1, cells, cells).to(image.device), image.shape[1:], mode="bicubic")[0]


def _chance(share: float) -> bool:
    return _between(0, 1) < share


def _between(low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand(()))


def _spread(*shape: int) -> Tensor:
    return 2 * torch.rand(shape) - 1


AUGMENTATIONS = {
    "shifts": shift,
    "shifts and camera faults": shift_and_spoil,
    "crops and camera faults": crop_and_spoil,
    "shifts and gain": shift_and_scale,
}
