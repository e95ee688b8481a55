"""What to train, and how. Whatever the user leaves open is chosen to suit the data."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgetailor_models.bundle import MANIFEST
from edgetailor_models.data.layout import Layout
from edgetailor_models.data.survey import Survey
from edgetailor_models.errors import UserError
from edgetailor_models.networks.architectures import PHOTO_ARCH, is_timm, usual_size

# With so many images this small, a network that starts from scratch is as good as a pretrained one, and quicker.
LEAST_PHOTO_SIDE = 64
ENOUGH_FOR_SCRATCH = 20_000
PHOTO_SIZES = (96, 160)
LEAST_LARGE_SIDE = 112  # pretrained features gain from some enlarging
FINE_TUNING_PIXELS = 190e6  # a minute or two on two cores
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
    teacher: str | None = field(default=None, repr=False)  # likewise; training doesn't depend on it
    exits: bool = True
    exits_only: bool = False  # the backbone stays as it is
    fusion_loss: bool = True
    content_loss: bool = True
    distillation: bool = False
    seed: int = 0

    @property
    def hardens(self) -> bool:
        return bool(self.pretrained) and not self.exits_only and "camera faults" in self.augmentation


def choose_recipe(
    survey: Survey,
    images: int,
    arch: str | None = None,
    size: int | None = None,
    epochs: int | None = None,
    pretrained: str | None = None,
    **given: Any,
) -> Recipe:
    photos = survey.layout is Layout.RGB and pretrained != "none"
    photos &= survey.side >= LEAST_PHOTO_SIDE or images < ENOUGH_FOR_SCRATCH
    arch = arch or ("series" if survey.layout.is_series else PHOTO_ARCH if photos else "mafdnet-fast")
    if survey.layout.is_series != (arch == "series"):
        raise UserError(f"--arch {arch} can't take {survey.layout.value} data; leave --arch out, or set --layout")
    goes_on = is_bundle(pretrained)
    if not (is_timm(arch) or goes_on) and pretrained not in (None, "none"):
        raise UserError(f"{arch} has no pretrained weights; leave --pretrained out, or use `edgetailor import`")
    pretrained = (pretrained or "hub") if (is_timm(arch) or goes_on) and pretrained != "none" else None

    size = size or (PHOTO_SIZES[survey.side >= LEAST_LARGE_SIDE] if is_timm(arch) else usual_size(arch))
    if pretrained:
        epochs = epochs or _within(FINE_TUNING_EPOCHS, FINE_TUNING_PIXELS / size**2 / images)
    epochs = epochs or _within(SCRATCH_EPOCHS, SCRATCH_IMAGES / images)
    if survey.layout is Layout.RGB:
        augmentation = f"{'crops' if size >= LEAST_PHOTO_SIDE else 'shifts'} and camera faults"
    else:
        augmentation = "shifts and gain" if survey.layout.is_series else "shifts"
    return Recipe(arch, epochs, size, augmentation, pretrained=pretrained, **given)


def is_bundle(pretrained: str | None) -> bool:
    return pretrained is not None and Path(pretrained, MANIFEST).is_file()


def _within(limits: tuple[int, int], value: float) -> int:
    return min(max(math.floor(value), limits[0]), limits[1])
