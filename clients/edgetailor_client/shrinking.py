"""The one resizer for pictures. It is the same here as in the daemon, so a frame can be resized before it is sent."""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from operator import iadd

import numpy as np

LEAST_BOX_RATIO = 2  # under this, boxes of whole pixels would sit visibly askew
LARGEST_SUM = 256  # more bytes would overflow 16 bits
FEW_ROWS = 8  # NumPy's own sum is slow over so short an axis
BAND_PIXELS = 2**18  # these stay in the processor's cache, and bound the memory that a huge picture takes

Size = tuple[int, int]  # height and width


def resize(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Squashes grey or colour bytes to `size`."""
    if pixels.shape[:2] == size:
        return pixels
    return resize_rows(lambda top, bottom: pixels[top:bottom], pixels.shape[:2], size)


def resize_rows(read: Callable[[int, int], np.ndarray], given: Size, size: Size) -> np.ndarray:
    """Each pixel is the mean of the box that it covers, which takes a fifth of the time of a filter."""
    rows, bands = _boxes(given[0], size[0]), []
    step = max(1, BAND_PIXELS // (given[1] * len(rows)))
    for start in range(0, rows.shape[1], step):
        boxes = rows[:, start : start + step]
        top, bottom = boxes.item(0), boxes.item(-1) + 1
        bands.append(_box_means(read(top, bottom).take(boxes - top, 0), size[1]))
    pixels = np.concatenate(bands, dtype=np.uint8, casting="unsafe")
    if pixels.shape[:2] == size:
        return pixels
    from PIL import Image

    image = Image.fromarray(pixels if pixels.shape[2:] == (3,) else pixels.reshape(pixels.shape[:2]))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def window_sums(values: np.ndarray, count: int, step: int) -> np.ndarray:
    """For each of these flat values, the sum of `count` that lie `step` apart. The last few sums fall short."""
    sums, done = values, 1
    for bit in f"{count:b}"[1:]:
        sums, done = _plus_shifted(sums, sums, done * step), 2 * done
        if bit == "1":
            sums, done = _plus_shifted(sums, values, done * step), done + 1
    return sums


@lru_cache(maxsize=256)
def _boxes(length: int, wanted: int) -> np.ndarray:
    """Each column lists one box's pixels. Together they leave out none."""
    if length < LEAST_BOX_RATIO * wanted:
        return np.arange(length)[None]
    span = -(-length // wanted)
    centres = (np.arange(wanted) + 0.5) * length / wanted
    return np.clip((centres - span / 2 + 0.5).astype(int), 0, length - span) + np.arange(span)[:, None]


@lru_cache(maxsize=256)
def _first_values(length: int, wanted: int, channels: int) -> np.ndarray:
    return (channels * _boxes(length, wanted)[0, :, None] + np.arange(channels)).ravel()


def _box_means(layers: np.ndarray, wanted: int) -> np.ndarray:
    """The first layer holds every box's first row, and so on."""
    down, height, width, *depth = layers.shape
    across, channels = len(_boxes(width, wanted)), math.prod(depth)
    area = down * across
    wide = np.uint16 if area <= LARGEST_SUM else np.uint32
    sums = reduce(iadd, layers.astype(wide)) if down <= FEW_ROWS else layers.sum(0, wide)
    windows = window_sums(sums.reshape(-1), across, channels).reshape(height, -1)
    means = windows.take(_first_values(width, wanted, channels), 1, mode="wrap")
    means += area // 2
    means //= area
    return means.reshape(height, -1, *depth)


def _plus_shifted(values: np.ndarray, others: np.ndarray, shift: int) -> np.ndarray:
    sums = np.empty_like(values)
    np.add(values[:-shift], others[shift:], out=sums[:-shift])
    sums[-shift:] = values[-shift:]
    return sums
