"""The PyTorch engine. On CUDA it runs in half precision and replays a graph a stage; on the CPU it runs eagerly."""

import threading
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from edgetailor.serving.engines.engine import Carry, Stage
from edgetailor_models.bundle import Bundle, StageSpec, Weights
from edgetailor_models.networks.architectures import network_of
from edgetailor_models.runtime.devices import working_device

BATCHES = (1, 2, 4, 8)  # a graph has fixed shapes, so a batch takes the next size up
WARM_UP_RUNS = 3
ALIGNMENT = 64  # values; cuDNN's fast kernels need aligned weights

# Before torch 2.7, a graph can't be replayed while another thread captures one, as it does during a reload.
GRAPHS = threading.Lock()


@cache
def _side_stream() -> torch.cuda.Stream:
    """One for all, since each stream keeps a cuBLAS workspace for good."""
    return torch.cuda.Stream()


class FixedStage:
    """One stage at one batch size, reading and writing memory that never moves."""

    def __init__(self, stage: nn.Module, spec: StageSpec, example: Carry) -> None:
        self._stage, self._writes = stage, spec.writes
        self.inputs = {name: example[name].clone() for name in spec.reads}
        self._graph = self._capture() if next(stage.parameters()).is_cuda else None
        self._compute_or_replay()
        self._host = torch.empty(self._answer.shape, pin_memory=self._graph is not None)

    def run(self, carry: Carry) -> Tensor:
        """Logits and features side by side, a row a frame."""
        count = len(carry[next(iter(self.inputs))])
        for name, fixed in self.inputs.items():
            fixed[:count].copy_(carry[name], non_blocking=True)
        self._compute_or_replay()
        carry.update({name: value[:count] for name, value in self._written.items()})
        return self._host.copy_(self._answer)[:count].clone()

    def _compute_or_replay(self) -> None:
        if self._graph:
            with GRAPHS:
                self._graph.replay()
        else:
            self._compute()

    def _compute(self) -> None:
        carry = dict(self.inputs)
        self._answer = torch.cat(list(self._stage(carry)), 1).float()
        self._written = {name: carry[name] for name in self._writes}

    def _capture(self) -> torch.cuda.CUDAGraph:
        side = _side_stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_RUNS):
                self._compute()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with GRAPHS, torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            self._compute()
        return graph


class TorchEngine:
    """All versions share one network, whose tensors are views of one buffer. So a swap is one copy, in place."""

    def __init__(self, bundle: Bundle, name: str = "torch") -> None:
        self.name, self._classes = name, len(bundle.manifest.classes)
        device, cuda = working_device(name == "cuda"), name == "cuda"
        torch.set_num_threads(1)
        dtype = torch.float16 if cuda else torch.float32
        self._network = network_of(bundle).to(device, dtype)
        self._tensors = {
            key: value for key, value in self._network.state_dict(keep_vars=True).items() if key in bundle.weights
        }
        sizes = [-(-value.numel() // ALIGNMENT) * ALIGNMENT for value in self._tensors.values()]
        self._offsets = dict(zip(self._tensors, np.cumsum([0, *sizes]).tolist(), strict=False))
        self._live = torch.zeros(sum(sizes), dtype=dtype, device=device)
        for key, value in self._tensors.items():
            value.data = self._view(self._live, key).copy_(value)
        self._source = self._loaded = self._live.clone()

        height, width, channels = bundle.manifest.input.shape
        self._staging = torch.zeros(max(BATCHES), channels, height, width, pin_memory=cuda)
        self._fixed: list[dict[int, FixedStage]] = [{} for _ in bundle.manifest.stages]
        for batch in BATCHES:
            carry = {"image": self._staging[:batch].to(device, dtype, memory_format=torch.channels_last)}
            for sizes_of, stage, spec in zip(self._fixed, self._network.stages, bundle.manifest.stages, strict=True):
                sizes_of[batch] = FixedStage(stage, spec, carry)
                sizes_of[batch].run(carry)

    def compile(self, changes: Weights) -> list[Stage]:
        version = self._source.clone() if changes else self._source
        for name, value in changes.items():
            self._view(version, name).copy_(torch.tensor(value))
        return [partial(self._run, version, index) for index in range(len(self._fixed))]

    def _view(self, buffer: Tensor, name: str) -> Tensor:
        return buffer.as_strided(self._tensors[name].shape, self._tensors[name].stride(), self._offsets[name])

    def _run(self, version: Tensor, index: int, carry: Carry) -> tuple[np.ndarray, np.ndarray]:
        if self._loaded is not version:
            self._live.copy_(version)
            self._loaded = version
        count = len(carry["image"])
        if index == 0:
            carry["image"] = self._staging[:count].copy_(torch.from_numpy(carry["image"]))
        answer = self._fixed[index][next(batch for batch in BATCHES if batch >= count)].run(carry).numpy()
        return answer[:, : self._classes], answer[:, self._classes :]
