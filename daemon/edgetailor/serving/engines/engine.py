"""What every engine offers, and which one a machine gets."""

import os
import platform
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from edgetailor.method import EngineName
from edgetailor_models.bundle import Bundle, Weights
from edgetailor_models.errors import UserError

# Without these instructions, 8-bit products are slower than floats, and on x86 their sums saturate.
INT8_CPU_FLAGS = {"avx512_vnni", "avx_vnni", "asimddp"}
TIMING_RUNS = 7
TIMING_SECONDS = 0.3

Carry = dict[str, Any]  # tensors by name, one row a frame, in the engine's own form
Stage = Callable[[Carry], tuple[np.ndarray, np.ndarray]]  # gives logits and features, and adds to the carry


class Engine(Protocol):
    name: str

    def compile(self, changes: Weights) -> Sequence[Stage]:
        """The stages, with some of the bundle's tensors replaced. It may be called while others run."""


def wants_cuda(name: EngineName) -> bool:
    """With the GPU hidden on purpose, even a Jetson uses its CPU."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return name == "cuda" or (name == "auto" and "tegra" in platform.release() and not is_hidden)


def choose_engine(name: EngineName, bundle: Bundle) -> EngineName:
    if bundle.manifest.is_opaque:
        return "float32"
    if wants_cuda(name):
        return "cuda"
    if name not in ("auto", "cpu"):
        return name
    if not find_spec("onnxruntime"):
        return "torch"
    return "int8" if bundle.manifest.has_int8 and not bundle.manifest.exact and _cpu_suits_int8() else "float32"


def open_engine(name: EngineName, bundle: Bundle) -> Engine:
    name = choose_engine(name, bundle)
    if name in ("torch", "cuda"):
        from edgetailor.serving.engines.torch_engine import TorchEngine

        return TorchEngine(bundle, name)
    if name == "int8" and not (bundle.manifest.has_int8 and _cpu_suits_int8()):
        raise UserError('this bundle or this processor does not suit int8; set engine = "auto" under [serving]')
    from edgetailor.serving.engines.onnx_engine import OnnxEngine

    return OnnxEngine(bundle, name)


def time_stages(stages: Sequence[Stage], image: np.ndarray) -> list[float]:
    """Seconds for each stage on one frame. Their multiply-adds are a poor guide to that."""
    runs: list[list[float]] = []
    while len(runs) < TIMING_RUNS and (len(runs) < 2 or np.sum(runs) < TIMING_SECONDS):
        carry, moments = {"image": image}, [time.perf_counter()]
        for stage in stages:
            stage(carry)
            moments.append(time.perf_counter())
        runs.append(np.diff(moments).tolist())
    return np.median(runs[1:], 0).tolist()


def _cpu_suits_int8() -> bool:
    return not INT8_CPU_FLAGS.isdisjoint(Path("/proc/cpuinfo").read_text().split())
