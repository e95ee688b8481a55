"""The CPU engine: one ONNX Runtime session a stage."""

import numpy as np
import onnxruntime

from edgetailor_models.bundle import Bundle, StageSpec, Weights, graph_name

Carry = dict[str, np.ndarray]


class OnnxStage:
    def __init__(self, graph: bytes, spec: StageSpec, weights: Weights) -> None:
        options = single_threaded()
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(value) for value in weights.values()]
        options.add_external_initializers(list(weights), values)
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._reads, self._writes = spec.reads, spec.writes
        self._outputs = ["logits", "features", *spec.writes]

    def __call__(self, carry: Carry) -> tuple[np.ndarray, np.ndarray]:
        """Returns logits and features, and adds to `carry` what later stages need."""
        logits, features, *written = self._session.run(self._outputs, {name: carry[name] for name in self._reads})
        carry.update(zip(self._writes, written, strict=True))
        return logits, features


class OnnxEngine:
    def __init__(self, bundle: Bundle) -> None:
        self._weights = bundle.weights
        self._specs = bundle.manifest.stages
        self._graphs = [bundle.read(graph_name(index)) for index in range(len(self._specs))]

    def compile(self, changes: Weights) -> list[OnnxStage]:
        """The stages, with some of the bundle's tensors replaced. ONNX Runtime folds normalisation as it loads them."""
        weights = self._weights | changes
        return [
            OnnxStage(graph, spec, {name: w for name, w in weights.items() if name.startswith(f"stages.{index}.")})
            for index, (graph, spec) in enumerate(zip(self._graphs, self._specs, strict=True))
        ]


def single_threaded() -> onnxruntime.SessionOptions:
    """A pool's threads would spin on the cores that the learner and the user's programs need."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return options
