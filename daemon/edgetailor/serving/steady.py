"""A camera's class, filtered over time."""

import numpy as np

TEMPERING = 0.6  # the network is overconfident when it is wrong
SLIP = 0.004  # any frame may look like any class
PRIOR_RATE = 0.01
PRIOR_FLOOR = 0.5  # of a uniform share, so that no class is ever ruled out
STICKINESS_RATE = 0.03
STICKINESS_RANGE = (0.02, 0.96)


class SteadyFilter:
    """A hidden Markov forward filter: the class stays, or is drawn afresh from a prior. Both are learned online."""

    def __init__(self, classes: int) -> None:
        self._belief = np.full(classes, 1 / classes, np.float32)
        self._prior = self._belief.copy()
        self._floor = PRIOR_FLOOR / classes
        self._stickiness = 0.5

    def update(self, odds: np.ndarray) -> int:
        likelihood = odds**TEMPERING + SLIP
        stayed = self._belief * self._stickiness
        expected = stayed + (self._prior + self._floor) * ((1 - self._stickiness) / (1 + PRIOR_FLOOR))
        evidence = float(expected.dot(likelihood))
        self._belief = expected * likelihood / evidence
        self._prior += (self._belief - self._prior) * PRIOR_RATE
        moved = self._stickiness + STICKINESS_RATE * (float(stayed.dot(likelihood)) / evidence - self._stickiness)
        self._stickiness = min(max(moved, STICKINESS_RANGE[0]), STICKINESS_RANGE[1])
        return int(self._belief.argmax())
