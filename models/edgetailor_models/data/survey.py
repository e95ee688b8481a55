"""Looks at a sample of a user's examples, to tell what kind they are."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgetailor_client.pictures import is_deep, open_picture, pixels_of
from edgetailor_models.data.folders import Files
from edgetailor_models.data.layout import Layout
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.data.reading import READING_ERRORS, read_example
from edgetailor_models.errors import UserError

SAMPLED_FILES = 200
GLANCE_SIZE = (128, 128)  # enough to tell a large picture from a small one
SAMPLED_READINGS = 2000  # of each file
OUTLYING_SHARE = 0.001
MOST_SERIES_CHANNELS = 16  # when guessing; --layout allows more
SERIES_LENGTHS = (16, 4096)


@dataclass(frozen=True)
class Survey:
    layout: Layout
    side: int  # the usual shorter side, or a series' length
    low: tuple[float, ...] = (0.0,) * 3
    high: tuple[float, ...] = (255.0,) * 3

    def framing(self, size: int) -> Framing:
        height, width = (1, self.side) if self.layout.is_series else (size, size)
        return Framing(layout=self.layout, height=height, width=width, low=self.low, high=self.high)


def survey(files: Files, layout: Layout | None = None) -> Survey:
    each = max(1, SAMPLED_FILES // len(files))
    sample = [file for group in files.values() for file in group[:: max(1, len(group) // each)]]
    # A file that can't be read is named later, along with all the others.
    glances = {file: found for file in sample if (found := _glance(file))}
    guesses, sides = zip(*glances.values() or [(Layout.RGB, 0)], strict=True)
    layout = layout or max(Layout, key=guesses.count)
    if layout is Layout.RGB:
        return Survey(layout, int(np.median(sides)))

    shapes, readings = zip(*(_readings(file, layout) for file in glances or sample), strict=True)
    height, width, channels = max(shapes, key=shapes.count)
    if layout.is_series and not SERIES_LENGTHS[0] <= width <= SERIES_LENGTHS[1]:
        raise UserError(f"these windows have {width} steps; give {SERIES_LENGTHS[0]} to {SERIES_LENGTHS[1]:,}")
    usual = np.concatenate([values for values in readings if values.shape[1] == channels])
    low, high = np.quantile(usual, [OUTLYING_SHARE, 1 - OUTLYING_SHARE], axis=0)
    high = np.where(high > low, high, low + 1)
    return Survey(layout, width if layout.is_series else min(height, width), tuple(low.tolist()), tuple(high.tolist()))


def _glance(file: Path) -> tuple[Layout, int] | None:
    try:
        if isinstance(example := read_example(file), bytes):
            image = open_picture(example, GLANCE_SIZE)
            return Layout.MAP if is_deep(image) else Layout.RGB, min(image.size)
    except READING_ERRORS:
        return None
    if example.ndim == 3 and example.shape[0] <= 4 and example.shape[2] > MOST_SERIES_CHANNELS:
        raise UserError(
            f"{file} has the shape {example.shape}, with its channels first; save (height, width, channels)"
        )
    return _guess_layout(example), min(example.shape[:2], default=0)


def _guess_layout(values: np.ndarray) -> Layout:
    if values.ndim == 1:
        return Layout.TIME_CHANNELS
    if values.ndim == 2 and min(values.shape) <= MOST_SERIES_CHANNELS and max(values.shape) > 2 * min(values.shape):
        return Layout.TIME_CHANNELS if values.shape[0] > values.shape[1] else Layout.CHANNELS_TIME
    return Layout.RGB if values.dtype == np.uint8 and values.shape[2:] in ((), (3,)) else Layout.MAP


def _readings(file: Path, layout: Layout) -> tuple[tuple[int, ...], np.ndarray]:
    example = read_example(file)
    values = layout.arrange(pixels_of(open_picture(example)) if isinstance(example, bytes) else example)
    if values.ndim != 3 or not values.size or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise UserError(f"{file} must hold finite numbers, laid out as {layout.value}; convert, replace or remove it")
    rows = values.reshape(-1, values.shape[2])
    return values.shape, rows[:: max(1, len(rows) // SAMPLED_READINGS)].astype(float)
