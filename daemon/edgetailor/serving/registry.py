"""Which weights serve a camera, and which did before."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from edgetailor.serving.engines.engine import Engine, Stage
from edgetailor_models.bundle import Weights
from edgetailor_models.runtime.allocator import release_freed_memory

KEPT_VERSIONS = 4


class Version(NamedTuple):
    number: int  # 0 is the bundle as it came
    made: float  # Unix time
    reason: str
    weights: Weights  # those that differ from the source model's


class Model(NamedTuple):
    version: Version
    stages: Sequence[Stage]


class Lineage:
    def __init__(self) -> None:
        self.model: Model | None = None  # None follows the model that all cameras share
        self.history: deque[Version] = deque(maxlen=KEPT_VERSIONS)  # the last is the one in `model`

    def status(self) -> list[dict[str, Any]]:
        return [{"version": each.number, "made": each.made, "reason": each.reason} for each in self.history.copy()]


class Registry:
    """Replacing `Lineage.model` is one assignment, so a swap falls between batches."""

    def __init__(self, engine: Engine, seed: Weights) -> None:
        self._engine = engine
        self.initial = Model(Version(0, 0.0, "the bundle", seed), engine.compile(seed))
        self.shared = Lineage()
        self._latest = 0

    def serving(self, lineage: Lineage) -> Model:
        return lineage.model or self.shared.model or self.initial

    def add(self, lineage: Lineage, weights: Weights, reason: str) -> None:
        is_initial = not weights and not self.initial.version.weights
        self._latest += not is_initial
        self.replace(
            lineage, [*lineage.history, Version(0 if is_initial else self._latest, time.time(), reason, weights)]
        )

    def replace(self, lineage: Lineage, history: Sequence[Version]) -> None:
        model = None
        if history:
            live = history[-1]
            model = Model(live, self._engine.compile(live.weights) if live.number else self.initial.stages)
        self._latest = max([self._latest, *(version.number for version in history)])
        lineage.model, lineage.history = model, deque(history, KEPT_VERSIONS)
        release_freed_memory()  # building the stages takes several times what they keep
