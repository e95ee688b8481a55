"""The first step of resizing. It is the same here as in the daemon, so a large frame can take it before it is sent."""

import numpy as np

# Box-reduce down to this multiple of the target. A filtered resize does the rest.
REDUCING_GAP = 2
MOST_ROWS_A_SUM = 256  # more would overflow 16 bits


def row_factor(height: int, target_height: int) -> int:
    return min(max(1, height // (target_height * REDUCING_GAP)), MOST_ROWS_A_SUM)


def average_rows(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Each `factor` rows of bytes become one, as do the rows left over. It takes less time than a copy."""
    if factor == 1:
        return pixels
    even = len(pixels) // factor * factor
    groups = [pixels[:even].reshape(-1, factor, *pixels.shape[1:]), pixels[None, even:]]
    return np.concatenate([_mean(group) for group in groups if group.size], dtype=np.uint8, casting="unsafe")


def _mean(groups: np.ndarray) -> np.ndarray:
    count = groups.shape[1]
    sums = groups.sum(1, np.uint16)
    sums += count // 2
    sums //= count
    return sums
