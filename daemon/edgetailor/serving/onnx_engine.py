"""The CPU engine: one ONNX Runtime session a stage, in int8 or float32."""

from typing import Any

import numpy as np

from edgetailor.serving.engine import Carry
from edgetailor_models.bundle import Bundle, StageSpec, Weights, graph_name
from edgetailor_models.sessions import open_session


class OnnxStage:
    def __init__(self, session: Any, spec: StageSpec) -> None:
        self._session, self._reads, self._writes = session, spec.reads, spec.writes
        self._outputs = ["logits", "features", *spec.writes]

    def __call__(self, carry: Carry) -> tuple[np.ndarray, np.ndarray]:
        logits, features, *written = self._session.run(self._outputs, {name: carry[name] for name in self._reads})
        carry.update(zip(self._writes, written, strict=True))
        return logits, features


class OnnxEngine:
    def __init__(self, bundle: Bundle, name: str = "float32") -> None:
        self.name, self._weights, self._specs = name, bundle.weights, bundle.manifest.stages
        self._graphs = [bundle.read(graph_name(index, name == "int8")) for index in range(len(self._specs))]

    def compile(self, changes: Weights) -> list[OnnxStage]:
        """ONNX Runtime folds normalisation, and quantises, as it loads the weights."""
        weights = self._weights | changes
        return [
            OnnxStage(open_session(graph, weights, index), spec)
            for index, (graph, spec) in enumerate(zip(self._graphs, self._specs, strict=True))
        ]
