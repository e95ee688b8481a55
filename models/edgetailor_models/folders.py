"""Labelled images, read from one folder a class."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from edgetailor_models.errors import UserError
from edgetailor_models.preprocess import DECODING_ERRORS, frame_from_image

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif"}


@dataclass(frozen=True)
class Labelled:
    images: np.ndarray  # (N, H, W, 3) uint8
    labels: np.ndarray
    classes: list[str]

    def subset(self, indices: np.ndarray) -> "Labelled":
        return Labelled(self.images[indices], self.labels[indices], self.classes)

    def shuffled_by_class(self, seed: int = 0) -> list[np.ndarray]:
        rng = np.random.default_rng(seed)
        return [rng.permutation(np.flatnonzero(self.labels == label)) for label in range(len(self.classes))]

    def hold_out(self, share: float = 0.1) -> tuple["Labelled", "Labelled"]:
        """Split every class into (kept, held out), with at least one image on each side."""
        held = np.concatenate([group[: max(1, round(share * len(group)))] for group in self.shuffled_by_class()])
        return self.subset(np.setdiff1d(np.arange(len(self.labels)), held)), self.subset(held)

    def balanced_sample(self, count: int) -> "Labelled":
        """About `count` images, as evenly spread over the classes as their sizes allow."""
        each = max(1, count // len(self.classes))
        return self.subset(np.concatenate([group[:each] for group in self.shuffled_by_class()]))


def read_folder(root: Path, size: int, classes: Sequence[str] | None = None) -> Labelled:
    """With `classes`, the folders may be any of those. Without, they define the classes, in sorted order."""
    files = _files_by_class(root)
    if classes is None:
        classes = sorted(files)
        if len(classes) < 2:
            raise UserError(f"{root} has one class folder; give at least two")
        if scarce := [name for name in classes if len(files[name]) < 2]:
            raise UserError(f"{root / scarce[0]} has one image; give each class at least two")
    elif strangers := sorted(files.keys() - set(classes)):
        raise UserError(f"{root / strangers[0]} is not one of the model's classes; rename it or move it away")
    images = [_read_image(file, size) for name in sorted(files) for file in files[name]]
    labels = [classes.index(name) for name in sorted(files) for _ in files[name]]
    return Labelled(np.stack(images), np.array(labels, np.int64), list(classes))


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name == "__MACOSX"


def _files_by_class(root: Path) -> dict[str, list[Path]]:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder; give one that holds a folder of images for each class")
    files = {}
    for folder in sorted(entry for entry in root.iterdir() if entry.is_dir() and not _is_hidden(entry)):
        visible = sorted(entry for entry in folder.iterdir() if not _is_hidden(entry))
        files[folder.name] = [entry for entry in visible if entry.suffix.lower() in IMAGE_SUFFIXES]
        if any(entry.is_dir() for entry in visible):
            raise UserError(f"{folder} holds folders; give the folder whose subfolders hold the images directly")
        if not files[folder.name]:
            raise UserError(f"{folder} holds no images; add some, or remove the folder")
    if not files:
        raise UserError(f"{root} has no class folders; put each class's images in a folder of its own")
    return files


def _read_image(file: Path, size: int) -> np.ndarray:
    try:
        with Image.open(file) as image:
            return frame_from_image(image, size)
    except DECODING_ERRORS as error:
        raise UserError(f"{file} is not a readable image ({error}); replace or remove it") from error
