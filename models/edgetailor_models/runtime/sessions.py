"""ONNX Runtime sessions for graphs that take their weights by name."""

import os
from importlib.util import find_spec
from typing import Any

import numpy as np

from edgetailor_models.bundle import StageSpec, Weights
from edgetailor_models.errors import UserError

# Its official builds send usage reports to their maker, unless told not to before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


class OnnxStage:
    def __init__(self, session: Any, spec: StageSpec) -> None:
        self._session, self._reads, self._writes = session, spec.reads, spec.writes
        self._outputs = ["logits", "features", *spec.writes]

    def __call__(self, carry: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        logits, features, *written = self._session.run(self._outputs, {name: carry[name] for name in self._reads})
        carry.update(zip(self._writes, written, strict=True))
        return logits, features


def single_threaded() -> Any:
    """A pool's threads would spin on the cores that the learner and the user's programs need."""
    if not find_spec("onnxruntime"):  # a Jetson may have none
        raise UserError("this needs ONNX Runtime; run `pip install onnxruntime`, or install the board's own build")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.enable_cpu_mem_arena = False  # or each camera's sessions would hold working memory of their own
    return options


def open_session(graph: bytes, weights: Weights, stage: int) -> Any:
    options = single_threaded()
    import onnxruntime

    own = {name: value for name, value in weights.items() if name.startswith(f"stages.{stage}.")}
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(value) for value in own.values()]
    options.add_external_initializers(list(own), values)
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
