"""Runs a frame through the stages until one is confident."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from edgetailor.serving.engine import Carry

Stage = Callable[[Carry], tuple[np.ndarray, np.ndarray]]


class Verdict(NamedTuple):
    exit: int
    class_id: int
    confidence: float
    odds: np.ndarray  # each class's probability over the winner's
    features: np.ndarray


def run_cascade(stages: Sequence[Stage], image: np.ndarray, thresholds: Sequence[float]) -> Verdict:
    """MAFDNet's eq. 2, for a batch of one."""
    carry = {"image": image}
    for exit, stage in enumerate(stages):
        logits, features = stage(carry)
        class_id = int(logits.argmax())
        odds = np.exp(logits[0] - logits[0, class_id])
        confidence = 1 / sum(odds.tolist())
        if confidence >= thresholds[exit]:
            return Verdict(exit, class_id, confidence, odds, features[0])
    raise ArithmeticError("the model's output is not finite")
