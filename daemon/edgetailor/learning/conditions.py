"""A state of the camera, such as fog, and what has been learned for it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from edgetailor.learning.detect.profile import Profile
from edgetailor.learning.stages.corruption import Corruption
from edgetailor.learning.stages.steps import Examples, Practice
from edgetailor_models.bundle import Weights


@dataclass(eq=False)
class Condition:
    name: str
    profile: Profile
    rounds_done: int = 0
    retry_at: float = math.inf  # pictures; the last round is repeated if it failed, or saw too few classes
    weights: Weights = field(default_factory=dict)  # the best that passed the guard
    rehearsed: Weights = field(default_factory=dict)  # what the next rehearsal starts from
    twin: Corruption | None = None
    practice: Practice | None = None
    leaning: np.ndarray | float = 0.0  # what `weights` add to the logits for the class mix
    newest_label: int = -1  # the frame of the last label that it has learned from

    def inherit(self, other: "Condition") -> None:
        self.weights, self.practice, self.leaning = other.weights, other.practice, other.leaning

    def forget(self) -> None:
        """Learn the condition afresh."""
        self.rounds_done, self.retry_at, self.newest_label = 0, math.inf, -1
        self.weights, self.rehearsed, self.practice = {}, {}, None

    def memory(self) -> dict[str, Any]:
        kept = {
            name: getattr(self, name)
            for name in ("name", "rounds_done", "retry_at", "weights", "leaning", "newest_label")
        }
        kept["profile"] = self.profile.memory()
        if practice := self.practice:
            # Most of the backbone is also in `weights`, and is stored once.
            backbone = {name: None if w is self.weights.get(name) else w for name, w in practice.backbone.items()}
            kept["practice"] = [backbone, _as_arrays(practice.replay), practice.target and _as_arrays(practice.target)]
        return kept

    @classmethod
    def recalled(cls, memory: dict[str, Any]) -> "Condition":
        fields: dict[str, Any] = memory | {"profile": Profile(*memory["profile"])}
        if "practice" in memory:
            backbone, replay, target = memory["practice"]
            backbone = {name: memory["weights"][name] if w is None else w for name, w in backbone.items()}
            fields["practice"] = Practice(backbone, _as_examples(replay), target and _as_examples(target))
        return cls(**fields)


def _as_arrays(examples: Examples) -> list[np.ndarray]:
    return [tensor.numpy() for tensor in (examples.labels, *examples.features)]


def _as_examples(arrays: list[np.ndarray]) -> Examples:
    labels, *features = map(torch.from_numpy, arrays)
    return Examples(features, labels)
