"""Looks at a sample of a user's examples, to tell what kind they are."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgetailor_client.errors import BadFrame
from edgetailor_client.frames import is_deep, pixels_of
from edgetailor_models.data.folders import Files, opened
from edgetailor_models.data.layout import Layout
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.errors import UserError

SAMPLED_FILES = 200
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
    guesses, sides = zip(*map(_glance, sample), strict=True)
    layout = layout or max(Layout, key=guesses.count)
    if layout is Layout.RGB:
        return Survey(layout, int(np.median(sides)))

    shapes, readings = zip(*(_readings(file, layout) for file in sample), strict=True)
    height, width, channels = max(shapes, key=shapes.count)
    if layout.is_series and not SERIES_LENGTHS[0] <= width <= SERIES_LENGTHS[1]:
        raise UserError(f"these windows have {width} steps; give {SERIES_LENGTHS[0]} to {SERIES_LENGTHS[1]:,}")
    usual = np.concatenate([values for values in readings if values.shape[1] == channels])
    low, high = np.quantile(usual, [OUTLYING_SHARE, 1 - OUTLYING_SHARE], axis=0)
    high = np.where(high > low, high, low + 1)
    return Survey(layout, width if layout.is_series else min(height, width), tuple(low.tolist()), tuple(high.tolist()))


def _glance(file: Path) -> tuple[Layout, int]:
    with opened(file) as example:
        if not isinstance(example, np.ndarray):
            return Layout.MAP if is_deep(example) else Layout.RGB, min(example.size)
        return _guess_layout(example), min(example.shape[:2], default=0)


def _guess_layout(values: np.ndarray) -> Layout:
    if values.ndim == 1:
        return Layout.TIME_CHANNELS
    if values.ndim == 2 and min(values.shape) <= MOST_SERIES_CHANNELS and max(values.shape) > 2 * min(values.shape):
        return Layout.TIME_CHANNELS if values.shape[0] > values.shape[1] else Layout.CHANNELS_TIME
    if values.ndim == 3 and values.shape[0] <= 4 and values.shape[2] > MOST_SERIES_CHANNELS:
        raise BadFrame(f"shape {values.shape} seems to have its channels first; save it as (height, width, channels)")
    return Layout.RGB if values.dtype == np.uint8 and values.shape[2:] in ((), (3,)) else Layout.MAP


def _readings(file: Path, layout: Layout) -> tuple[tuple[int, ...], np.ndarray]:
    with opened(file) as example:
        values = layout.arrange(example if isinstance(example, np.ndarray) else pixels_of(example))
        if values.ndim != 3 or not values.size or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
            raise BadFrame(f"it must hold finite numbers, laid out as {layout.value}")
        rows = values.reshape(-1, values.shape[2])
        return values.shape, rows[:: max(1, len(rows) // SAMPLED_READINGS)].astype(float)
