"""A camera's class, filtered over time."""

import numpy as np

SLIP = 0.0005  # any frame may look like any class
STICKINESS_RATE = 0.01
STICKINESS_RANGE = (0.02, 0.96)


class SteadyFilter:
    """A hidden Markov forward filter: the class stays, or is drawn afresh. How often it stays is learned online.

    A fresh class is drawn evenly. Drawing it by the classes' shares would cost the rare ones their recall.
    """

    def __init__(self, classes: int) -> None:
        self._belief = np.full(classes, 1 / classes, np.float32)
        self._stickiness = 0.5

    def update(self, odds: np.ndarray) -> int:
        likelihood = odds + SLIP
        staying, fresh = self._stickiness, (1 - self._stickiness) / len(odds)
        stayed = staying * float(self._belief.dot(likelihood))
        evidence = stayed + fresh * sum(likelihood.tolist())
        self._belief = (self._belief * (staying / evidence) + fresh / evidence) * likelihood
        moved = self._stickiness + STICKINESS_RATE * (stayed / evidence - self._stickiness)
        self._stickiness = min(max(moved, STICKINESS_RANGE[0]), STICKINESS_RANGE[1])
        return int(self._belief.argmax())
