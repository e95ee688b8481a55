"""The CPU engine: one ONNX Runtime session a stage, in int8 or float32."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from edgetailor.serving.engines.engine import Carry, Stage
from edgetailor_models.bundle import Bundle, Weights, graph_name
from edgetailor_models.runtime.sessions import OnnxStage, open_session


class OnnxEngine:
    def __init__(self, bundle: Bundle, name: str = "float32") -> None:
        self.name, self._weights, self._specs = name, bundle.weights, bundle.manifest.stages
        self._is_opaque = bundle.manifest.is_opaque
        self._graphs = [bundle.read(graph_name(index, name == "int8")) for index in range(len(self._specs))]

    def compile(self, changes: Weights) -> Sequence[Stage]:
        """ONNX Runtime folds normalisation, and quantises, as it loads the weights."""
        weights = self._weights | {name: value.astype("float32", copy=False) for name, value in changes.items()}
        stages = [
            OnnxStage(open_session(graph, weights, index), spec)
            for index, (graph, spec) in enumerate(zip(self._graphs, self._specs, strict=True))
        ]
        return [partial(_one_by_one, stage) for stage in stages] if self._is_opaque else stages


def _one_by_one(stage: Stage, carry: Carry) -> tuple[np.ndarray, np.ndarray]:
    """Many tools fix a model's batch at one."""
    logits, features = zip(*(stage({"image": image[None]}) for image in carry["image"]), strict=True)
    return np.concatenate(logits), np.concatenate(features)
