"""The CPU engine: one ONNX Runtime session a stage, in int8 or float32."""

from edgetailor_models.bundle import Bundle, Weights, graph_name
from edgetailor_models.runtime.sessions import OnnxStage, open_session


class OnnxEngine:
    def __init__(self, bundle: Bundle, name: str = "float32") -> None:
        self.name, self._weights, self._specs = name, bundle.weights, bundle.manifest.stages
        self._graphs = [bundle.read(graph_name(index, name == "int8")) for index in range(len(self._specs))]

    def compile(self, changes: Weights) -> list[OnnxStage]:
        """ONNX Runtime folds normalisation, and quantises, as it loads the weights."""
        weights = self._weights | {name: value.astype("float32", copy=False) for name, value in changes.items()}
        return [
            OnnxStage(open_session(graph, weights, index), spec)
            for index, (graph, spec) in enumerate(zip(self._graphs, self._specs, strict=True))
        ]
