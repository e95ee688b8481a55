"""Which weights serve each camera, and which did before. Nothing else holds that fact."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from edgetailor.serving.cascade import Classifier
from edgetailor.serving.engines.engine import Engine, Stage
from edgetailor_client.errors import Refused
from edgetailor_models.bundle import Bundle, Weights, classifier_names, digest_of, split_weights, threshold_name
from edgetailor_models.runtime.allocator import release_freed_memory
from edgetailor_models.runtime.ood import ClassGeometry

KEPT_VERSIONS = 4
SHARED = None  # in place of a camera's name: the model of every camera that has none of its own


class Version(NamedTuple):
    number: int  # 0 is the bundle as it came
    made: float  # Unix time
    reason: str
    weights: Weights  # those that differ from the source model's


@dataclass(frozen=True, eq=False)
class Backbone:
    """Every version whose heads alone differ shares one, in memory and in a batch."""

    weights: Weights
    stages: Sequence[Stage]


class Model(NamedTuple):
    version: Version
    backbone: Backbone
    classifiers: Sequence[Classifier]  # none if they are the bundle's
    geometry: Sequence[ClassGeometry]
    thresholds: Sequence[float] | None  # if they were calibrated on this camera


class Lineage(NamedTuple):
    model: Model
    history: tuple[Version, ...]  # the last is the one in `model`


class Registry:
    """A change is one assignment, so it falls between batches. Callers make one change at a time."""

    def __init__(self, engine: Engine, bundle: Bundle) -> None:
        self._engine, self._bundle = engine, bundle
        self._backbones: WeakValueDictionary[str, Backbone] = WeakValueDictionary()
        self.added = bundle.added
        self.initial = self._compile(Version(0, 0.0, "the bundle", bundle.seed))
        self._frozen = self._compile(self.initial.version._replace(weights={})) if bundle.seed else self.initial
        self._lineages: dict[str | None, Lineage] = {}
        self._latest = 0
        self.suspended: frozenset[str] = frozenset()  # these are served frozen for now, and keep their versions

    def serving(self, camera: str) -> Model:
        return self._frozen if camera in self.suspended else self.newest(camera)

    def newest(self, camera: str | None) -> Model:
        lineage = self._lineages.get(camera) or self._lineages.get(SHARED)
        return lineage.model if lineage else self.initial

    def histories(self) -> dict[str | None, tuple[Version, ...]]:
        return {camera: lineage.history for camera, lineage in self._lineages.copy().items()}

    def add(self, camera: str | None, weights: Weights, reason: str) -> None:
        is_initial = not weights and not self.initial.version.weights
        version = Version(0 if is_initial else self._latest + 1, time.time(), reason, weights)
        self.replace(camera, [*self.histories().get(camera, ()), version])

    def replace(self, camera: str | None, history: Sequence[Version]) -> None:
        if history:
            live = history[-1]
            model = self._compile(live) if live.number else self.initial._replace(version=live)
            if shared := model.backbone.weights:  # each version came with a copy of its own
                for version in history:
                    if digest_of(split_weights(version.weights)[0]) == digest_of(shared):
                        version.weights.update(shared)
            self._latest = max(self._latest, *(version.number for version in history))
            self._lineages[camera] = Lineage(model, tuple(history[-KEPT_VERSIONS:]))
        else:
            self.forget(camera)

    def forget(self, camera: str | None) -> None:
        self._lineages.pop(camera, None)

    def roll_back(self, camera: str | None, reset: bool) -> list[str | None]:
        """One version back or, with `reset`, all the way. Without a name, every camera. Returns those that moved."""
        histories = self.histories()
        if camera is not None and SHARED in histories:
            raise Refused("with the paper method all cameras share one model; name no camera")
        chosen = [name for name in histories if camera in (None, name)]
        if not (chosen or reset):
            raise Refused("there is no earlier version to go back to")
        for name in chosen:
            self.replace(name, () if reset else histories[name][:-1])
        return chosen

    def status(self, camera: str) -> dict[str, Any]:
        lineage = self._lineages.get(camera) or self._lineages.get(SHARED)
        history = lineage.history if lineage else ()
        return {
            "model_version": self.serving(camera).version.number,
            "versions": [{"version": each.number, "made": each.made, "reason": each.reason} for each in history],
        }

    def _compile(self, version: Version) -> Model:
        statistics, exits = self._bundle.statistics | version.weights, range(len(self._bundle.manifest.stages))
        tensors, heads = split_weights(version.weights)
        if (backbone := self._backbones.get(key := digest_of(tensors))) is None:
            backbone = self._backbones[key] = Backbone(tensors, self._engine.compile(tensors))
            release_freed_memory()  # building the stages takes several times what they keep
        known, classifiers = self._bundle.weights | heads, []
        for weight, bias in map(classifier_names, exits) if heads else ():
            classifiers.append((known[weight].astype("float32", copy=False), known[bias]))
        geometry = [ClassGeometry.stored(statistics, exit) for exit in exits]
        thresholds = [heads[threshold_name(exit)].item() for exit in exits] if threshold_name(0) in heads else None
        return Model(version, backbone, classifiers, geometry, thresholds)
