"""Tells whether a frame shows anything that the camera's last computed frame didn't."""

import numpy as np

from edgetailor_client.shrinking import window_sums

CELLS_A_SIDE = 40  # so a visitor that fills a hundredth of the frame covers sixteen cells
LEAST_CELL = 2
CHANGE_LEVELS = (1.0, 8.0)  # the least and the most that a cell's mean may move, in grey levels
CONTRAST_SHARE = 0.25  # in a dim scene a visitor is dim too
LIGHT_SHARE = 0.2  # of that limit, for the whole frame's mean
SAMPLED_VALUES = 64
AMPLE_MARGIN = 0.5  # a less sure answer is tipped by a smaller change


def is_unchanged(frame: np.ndarray, before: np.ndarray, odds: np.ndarray) -> bool:
    """`odds` are those of the answer to `before`."""
    if frame.dtype != np.uint8:  # a sensor's smallest change may be its signal
        return frame.tobytes() == before.tobytes()
    step = frame.size // SAMPLED_VALUES | 1
    ours, theirs = frame.ravel()[::step].tolist(), before.ravel()[::step].tolist()
    if sum(map(abs, map(int.__sub__, ours, theirs))) > CHANGE_LEVELS[1] * len(ours):
        return False  # most changes are this plain, and cost no more to see
    height, width, channels = frame.shape
    cell = max(LEAST_CELL, min(height, width) // CELLS_A_SIDE)
    change = np.subtract(frame, before, dtype=np.int16 if cell < 12 else np.int32).ravel()
    rows = np.add.reduce(
        change[: height // cell * cell * width * channels].reshape(-1, cell, width * channels), 1, change.dtype
    )
    cells = window_sums(rows.ravel(), cell, channels)
    limit = min(max(CONTRAST_SHARE * _deviation(theirs), CHANGE_LEVELS[0]), CHANGE_LEVELS[1])
    *_, second, _ = ranked = sorted(odds.tolist())
    limit *= min(1.0, (1 - second) / sum(ranked) / AMPLE_MARGIN)
    if max(int(cells.max()), -int(cells.min())) > limit * cell**2:
        return False
    return abs(int(rows.sum())) <= LIGHT_SHARE * limit * frame.size


def _deviation(values: list[int]) -> float:
    mean = sum(values) / len(values)
    return max(0.0, sum(map(int.__mul__, values, values)) / len(values) - mean**2) ** 0.5
