"""What to train, and how. Whatever the user leaves open is chosen to suit the data."""

import math
from dataclasses import dataclass
from typing import Any

from edgetailor_models.data.layout import Layout
from edgetailor_models.data.survey import Survey
from edgetailor_models.errors import UserError
from edgetailor_models.networks.architectures import is_timm, usual_size

LEAST_PHOTO_SIDE = 64  # smaller images gain too little from ImageNet features to pay for being enlarged
PHOTO_SIZES = (96, 160)
FINE_TUNING_PIXELS = 150e6  # a few minutes on two cores
FINE_TUNING_EPOCHS = (3, 12)
SCRATCH_IMAGES = 60_000
SCRATCH_EPOCHS = (12, 100)


@dataclass(frozen=True)
class Recipe:
    arch: str
    epochs: int
    size: int = 32
    augmentation: str = "shifts"
    mirror: bool = False
    pretrained: str | None = None  # "hub", or a path
    exits: bool = True
    exits_only: bool = False  # the backbone stays as it is
    fusion_loss: bool = True
    content_loss: bool = True
    distillation: bool = False
    seed: int = 0


def choose_recipe(
    survey: Survey,
    images: int,
    arch: str | None = None,
    size: int | None = None,
    epochs: int | None = None,
    pretrained: str | None = None,
    **given: Any,
) -> Recipe:
    photos = survey.layout is Layout.RGB and survey.side >= LEAST_PHOTO_SIDE and pretrained != "none"
    arch = arch or ("series" if survey.layout.is_series else "mobilenetv3" if photos else "mafdnet-fast")
    if survey.layout.is_series != (arch == "series"):
        raise UserError(f"--arch {arch} can't take {survey.layout.value} data; leave --arch out, or set --layout")
    if not is_timm(arch) and pretrained not in (None, "none"):
        raise UserError(f"{arch} has no pretrained weights; leave --pretrained out, or use `edgetailor import`")
    pretrained = (pretrained or "hub") if is_timm(arch) and pretrained != "none" else None

    size = size or (_within(PHOTO_SIZES, 32 * round(survey.side / 32)) if is_timm(arch) else usual_size(arch))
    if pretrained:
        epochs = epochs or _within(FINE_TUNING_EPOCHS, FINE_TUNING_PIXELS / size**2 / images)
    epochs = epochs or _within(SCRATCH_EPOCHS, SCRATCH_IMAGES / images)
    large = survey.layout is Layout.RGB and size >= LEAST_PHOTO_SIDE
    augmentation = "shifts and gain" if survey.layout.is_series else "crops and lighting" if large else "shifts"
    return Recipe(arch, epochs, size, augmentation, pretrained=pretrained, **given)


def _within(limits: tuple[int, int], value: float) -> int:
    return min(max(math.floor(value), limits[0]), limits[1])
