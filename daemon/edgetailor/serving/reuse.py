"""Tells whether a frame shows anything that the camera's last computed frame didn't."""

from functools import cached_property
from operator import mul, sub

import numpy as np

from edgetailor.serving.semantic_cache import margin
from edgetailor_client.shrinking import window_sums

CELLS_A_SIDE = 40  # so a visitor that fills a hundredth of the frame covers sixteen cells
LEAST_CELL = 2
CHANGE_LEVELS = (1.0, 8.0)  # the least and the most that a cell's mean may move, in grey levels
CONTRAST_SHARE = 0.25  # in a dim scene a visitor is dim too
LIGHT_SHARE = 0.2  # of that limit, for the whole frame's mean
SAMPLED_VALUES = 64
AMPLE_MARGIN = 0.5  # a less sure answer is tipped by a smaller change


class Sketch:
    """What is compared of a frame. Each part is worked out once, and only if it is needed."""

    def __init__(self, frame: np.ndarray) -> None:
        self.frame, self.content = frame, frame.tobytes()
        self.samples = self.content[:: frame.size // SAMPLED_VALUES | 1]

    @cached_property
    def cell(self) -> int:
        return max(LEAST_CELL, min(self.frame.shape[:2]) // CELLS_A_SIDE)

    @cached_property
    def rows(self) -> np.ndarray:
        """The sums down each row of cells, end to end."""
        cell, count = self.cell, len(self.frame) // self.cell
        values = np.ndarray((count, cell, self.frame[0].size), np.uint8, self.content)
        return np.add.reduce(values, 1, np.int16 if cell < 12 else np.int32).ravel()

    @cached_property
    def limit(self) -> float:
        mean = sum(self.samples) / len(self.samples)
        deviation = max(0.0, sum(map(mul, self.samples, self.samples)) / len(self.samples) - mean**2) ** 0.5
        return min(max(CONTRAST_SHARE * deviation, CHANGE_LEVELS[0]), CHANGE_LEVELS[1])


def is_unchanged(now: Sketch, before: Sketch, odds: np.ndarray) -> bool:
    """`odds` are those of the answer to `before`."""
    if now.frame.itemsize > 1:  # a sensor's smallest change may be its signal
        return now.content == before.content
    if sum(map(abs, map(sub, now.samples, before.samples))) > CHANGE_LEVELS[1] * len(now.samples):
        return False  # most changes are this plain, and cost no more to see
    limit = before.limit * min(1.0, margin(odds) / AMPLE_MARGIN)
    cells = window_sums(change := now.rows - before.rows, now.cell, now.frame.shape[2])
    if np.abs(cells).max() > limit * now.cell**2:
        return False
    return abs(int(change.sum())) <= LIGHT_SHARE * limit * now.frame.size
