"""Exit thresholds by the MAFDNet paper's budget rule. Arrays are (exits, frames)."""

from collections.abc import Sequence

import numpy as np

from edgetailor_models.bundle import OperatingPoint

NEVER = 2.0  # above any confidence
RATES = np.geomspace(4, 0.02, 48)
ALLOWED_LOSS = 0.005
UNSEEN_LOSS = 0.2  # in frames: a few with no loss among them prove little
LEAST_THRESHOLD = 0.6
FEWEST_IMAGES = 100  # on fewer, no early exit can be shown to be safe


def exit_shares(rate: float, exits: int) -> np.ndarray:
    """Eq. 3: each exit takes `rate` times as many frames as the one before."""
    shares = rate ** np.arange(exits)
    return shares / shares.sum()


def thresholds_for(shares: np.ndarray, confidence: np.ndarray) -> list[float]:
    """Each exit's threshold lets its share of all frames leave, from among those that reach it."""
    remaining = np.ones(confidence.shape[1], bool)
    thresholds = []
    for share, values in zip(shares[:-1], confidence, strict=False):
        leaving = np.sort(values[remaining])[::-1][: round(share * len(values))]
        thresholds.append(float(leaving[-1]) if len(leaving) else NEVER)
        remaining &= values < thresholds[-1]
    return [*thresholds, 0.0]


def exits_taken(thresholds: Sequence[float], confidence: np.ndarray) -> np.ndarray:
    """Eq. 2: the first exit whose confidence reaches its threshold."""
    return (confidence >= np.array(thresholds)[:, None]).argmax(0)


def graded_thresholds(confidence: np.ndarray) -> list[list[float]]:
    """From letting no frame leave early to letting all leave at the first exit."""
    exits = len(confidence)
    graded = [thresholds_for(exit_shares(rate, exits), confidence) for rate in RATES]
    return [[NEVER] * (exits - 1) + [0.0], *graded, [0.0] * exits]


def lowest_safe_thresholds(confidence: np.ndarray, lost: np.ndarray, weightings: np.ndarray) -> list[float]:
    """`lost` is what each exit's answer costs against the last's. Each row of `weightings` must keep the promise."""
    shares, (safe, *rest) = weightings / weightings.sum(1, keepdims=True), graded_thresholds(confidence)
    unseen_loss = UNSEEN_LOSS * np.square(shares).sum(1)
    for thresholds in rest:
        losses = shares @ lost[exits_taken(thresholds, confidence), np.arange(lost.shape[1])] + unseen_loss
        if losses.max() > ALLOWED_LOSS or min(thresholds[:-1]) < LEAST_THRESHOLD:
            break
        safe = thresholds
    return safe


def fit_ladder(confidence: np.ndarray, correct: np.ndarray, macs: Sequence[int], unseen: int) -> list[OperatingPoint]:
    """From the cheapest point that loses at most half a point against full depth, down to the first exit alone.

    `unseen` is how many of the frames the network was not trained on.
    """
    frames = confidence.shape[1]
    # A few held-out images can't show that a low confidence is safe.
    least_safe = 1 - np.sqrt(unseen) / 100 if unseen >= FEWEST_IMAGES else 1
    ladder: list[OperatingPoint] = []
    for thresholds in graded_thresholds(confidence):
        taken = exits_taken(thresholds, confidence)
        right = correct[taken, np.arange(frames)]
        lost = correct[-1].astype(float) - right
        # Two standard errors keep the promise true on images other than these.
        safe = lost.mean() + 2 * lost.std() / np.sqrt(frames) <= ALLOWED_LOSS
        point = OperatingPoint(thresholds=thresholds, mean_macs=np.take(macs, taken).mean(), accuracy=right.mean())
        if safe and len(ladder) <= 1 and min(thresholds[:-1], default=NEVER) > least_safe:
            ladder = [point]
        elif thresholds != ladder[-1].thresholds:
            ladder.append(point)
    return ladder
