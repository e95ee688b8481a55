"""Chooses which of a camera's frames are worth keeping to train on."""

from collections import deque

import numpy as np

from edgetailor_client.shrinking import resize

THUMBNAIL = (24, 24)
REMEMBERED = 128
LEAST_GAP_SECONDS = 0.4
CHANGE_LEVELS = 20  # in one cell of the thumbnail
CHANGED_CELLS = 3
FIRST_REPEAT_SECONDS = 1.0


class Varied:
    """A still scene is a class too, so a few repeats are kept, each twice as long after the last change."""

    def __init__(self) -> None:
        self._kept: deque[np.ndarray] = deque(maxlen=REMEMBERED)
        self._kept_at, self._repeat_after = -np.inf, FIRST_REPEAT_SECONDS

    def wants(self, seconds: float) -> bool:
        """Whether a frame at this time is even worth decoding."""
        return seconds - self._kept_at >= LEAST_GAP_SECONDS

    def keeps(self, pixels: np.ndarray, seconds: float) -> bool:
        thumbnail = np.atleast_3d(resize(pixels, THUMBNAIL)).mean(2)
        changed = ((np.abs(thumbnail - other) > CHANGE_LEVELS).sum() for other in self._kept)
        if is_new := all(cells >= CHANGED_CELLS for cells in changed):
            self._kept.append(thumbnail)
        elif seconds - self._kept_at < self._repeat_after:
            return False
        self._kept_at, self._repeat_after = seconds, FIRST_REPEAT_SECONDS if is_new else 2 * self._repeat_after
        return True
