"""A state of the camera, such as fog, and what has been learned for it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgetailor.learning.detect.profile import Profile
from edgetailor_models.bundle import Weights, split_weights


@dataclass(frozen=True, eq=False)
class Learned:
    weights: Weights = field(default_factory=dict)
    taught_by: frozenset[int] = frozenset()  # the labelled frames that the weights have seen
    logit_offsets: np.ndarray | float = 0.0  # what the weights add for the class mix
    pictures: int = 0  # how many the heads were fitted to

    def without_labels(self) -> "Learned":
        """Labels reach only the heads."""
        return Learned(split_weights(self.weights)[0])


NOTHING = Learned()


@dataclass(eq=False)
class Condition:
    name: str
    profile: Profile
    learned: Learned = NOTHING  # the latest that passed the guard
    rounds_done: int = 0  # rehearsals
    retry_at: float = math.inf  # pictures
    taught_on: int = 0  # how many pictures the teacher had seen by the last round
    health: dict[str, Any] = field(default_factory=dict)

    def forget(self) -> None:
        self.learned, self.rounds_done, self.retry_at, self.taught_on, self.health = NOTHING, 0, math.inf, 0, {}

    def state_dict(self) -> dict[str, Any]:
        learned = vars(self.learned) | {"taught_by": sorted(self.learned.taught_by)}
        progress = {name: getattr(self, name) for name in ("name", "rounds_done", "retry_at", "taught_on", "health")}
        return progress | learned | {"profile": self.profile.state_dict()}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], source: Profile) -> "Condition":
        learned = Learned(state["weights"], frozenset(state["taught_by"]), state["logit_offsets"], state["pictures"])
        progress = (state[name] for name in ("rounds_done", "retry_at", "taught_on", "health"))
        return cls(state["name"], source.like(**state["profile"]), learned, *progress)
