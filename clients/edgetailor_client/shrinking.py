"""The one resizer for pictures. It is the same here as in the daemon, so a frame can be resized before it is sent."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

LEAST_BOX_RATIO = 2  # under this, boxes of whole pixels would sit visibly askew
LARGEST_SUM = 256  # more bytes would overflow 16 bits
BAND_PIXELS = 2**17  # these stay in the processor's cache, and bound the memory that a huge picture takes

Size = tuple[int, int]  # height and width


def resize(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Squashes grey or colour bytes to `size`."""
    if pixels.shape[:2] == size:
        return pixels
    return resize_rows(lambda top, bottom: pixels[top:bottom], pixels.shape[:2], size)


def resize_rows(read: Callable[[int, int], np.ndarray], given: Size, size: Size) -> np.ndarray:
    """Each pixel is the mean of the box that it covers, which takes a fifth of the time of a filter."""
    (rows, down), (columns, across) = _boxes(given[0], size[0]), _boxes(given[1], size[1])
    step, bands = max(1, BAND_PIXELS // (given[1] * down)), []
    for start in range(0, len(rows), step):
        tops = rows[start : start + step]
        band = read(int(tops[0]), int(tops[-1]) + down)
        bands.append(_box_means(band, tops - tops[0], down, columns, across))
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
def _boxes(length: int, wanted: int) -> tuple[np.ndarray, int]:
    """Where each starts, and their length. Together they leave out no pixel."""
    if length < LEAST_BOX_RATIO * wanted:
        return np.arange(length), 1
    span = -(-length // wanted)
    centres = (np.arange(wanted) + 0.5) * length / wanted
    return np.clip((centres - span / 2 + 0.5).astype(int), 0, length - span), span


def _box_means(band: np.ndarray, tops: np.ndarray, down: int, lefts: np.ndarray, across: int) -> np.ndarray:
    channels, area = band[0, 0].size, down * across
    sums = band[tops + np.arange(down)[:, None]].sum(0, np.uint16 if area <= LARGEST_SUM else np.uint32)
    windows = window_sums(sums.reshape(-1), across, channels).reshape(len(tops), -1)
    means = windows.take((channels * lefts[:, None] + np.arange(channels)).ravel(), 1)
    means += area // 2
    means //= area
    return means.reshape(len(tops), len(lefts), *band.shape[2:])


def _plus_shifted(values: np.ndarray, others: np.ndarray, shift: int) -> np.ndarray:
    sums = np.empty_like(values)
    np.add(values[:-shift], others[shift:], out=sums[:-shift])
    sums[-shift:] = values[-shift:]
    return sums
