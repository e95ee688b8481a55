"""A GPU that does its sums on the CPU, and holds code to CUDA's rules and to a Jetson's."""

import threading
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
MAY_MIX = {"copy_", "__setitem__", "__set__", "_has_compatible_shallow_copy_type", "backward", "grad"}
SYNCHRONISING = {"cpu", "item", "tolist", "__bool__", "__float__", "__int__"}


def is_on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "is_on_gpu", False)


def mark(result):
    for tensor in tensors_in(result):
        tensor.untyped_storage().is_on_gpu = True
    return result


def tensors_in(*trees):
    return [
        leaf
        for tree in trees
        for leaf in tree_leaves(tuple(tree) if isinstance(tree, tuple) else tree)
        if isinstance(leaf, Tensor)
    ]


def names_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class SimulatedGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.recording, self.capturing_thread = None, None
        self.operations = self.streams = self.replays = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        if name in ("device", "_parse_to"):
            return function(*arguments, **options)
        if name == "__get__":
            own, attribute = (
                is_on_gpu(arguments[0]),
                function.__self__.__name__ if hasattr(function.__self__, "__name__") else "",
            )
            if own and attribute in ("device", "is_cuda", "is_cpu"):
                return {"device": GPU, "is_cuda": True, "is_cpu": False}[attribute]
            return mark(function(*arguments)) if own and attribute == "grad" else function(*arguments)
        tensors = tensors_in(arguments, options)
        on_gpu = [is_on_gpu(tensor) for tensor in tensors]
        if any(on_gpu):
            self._check(name, tensors, on_gpu)
        options.pop("pin_memory", None)
        places = [
            each
            for each in (*arguments[1:] * (name == "to"), options.get("device"))
            if isinstance(each, str | torch.device)
        ]
        to_gpu = name == "cuda" or any(map(names_gpu, places))
        arguments = tuple("cpu" if name == "to" and names_gpu(each) else each for each in arguments)
        options |= {"device": "cpu"} if names_gpu(options.get("device")) else {}
        result = arguments[0] if name == "cuda" else function(*arguments, **options)
        if name in ("to", "cpu", "cuda") and (places or name != "to"):
            result = result.clone() if on_gpu[0] != to_gpu else result
        elif not places and name not in MAY_MIX:
            to_gpu = any(on_gpu)
        if self.recording is not None and to_gpu:
            self.recording.append((function, arguments, options, result))
        return mark(result) if to_gpu else result

    def _check(self, name, tensors, on_gpu):
        self.operations += 1
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name.startswith("linalg_"):
            raise RuntimeError("Error in dlopen: libtorch_cuda_linalg.so: undefined symbol")
        if name in SYNCHRONISING and self.recording is not None:
            raise RuntimeError("operation not permitted when stream is capturing")
        is_indexing_gpu = name == "__getitem__" and on_gpu[0]
        strays = [
            tensor for tensor, own in zip(tensors, on_gpu, strict=True) if not own and tensor.ndim and tensor.numel()
        ]
        if strays and name not in MAY_MIX and not is_indexing_gpu:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")

    def stream(self):
        self.streams += 1
        return SimpleNamespace(wait_stream=lambda other: None)

    def graph(self):
        def replay():
            if self.capturing_thread not in (None, threading.get_ident()):
                raise RuntimeError("Offset increment outside graph capture encountered unexpectedly")
            self.replays += 1
            with torch._C.DisableTorchFunction():
                for function, arguments, options, result in graph.calls:
                    for fixed, fresh in zip(
                        tensors_in(result), tensors_in(function(*arguments, **options)), strict=True
                    ):
                        if fixed.data_ptr() != fresh.data_ptr():
                            fixed.copy_(fresh)

        return (graph := SimpleNamespace(calls=[], replay=replay))

    @contextmanager
    def capture(self, graph, **options):
        self.recording, self.capturing_thread = graph.calls, threading.get_ident()
        try:
            yield
        finally:
            self.recording = self.capturing_thread = None


@contextmanager
def simulated_gpu():
    gpu = SimulatedGpu()
    stand_ins = {
        "is_available": lambda: True,
        "is_bf16_supported": lambda *_, **__: True,
        "is_current_stream_capturing": lambda: False,
        "synchronize": lambda: None,
        "current_stream": lambda: SimpleNamespace(wait_stream=lambda other: None),
        "stream": nullcontext,
        "Stream": gpu.stream,
        "CUDAGraph": gpu.graph,
        "graph": gpu.capture,
    }
    with pytest.MonkeyPatch.context() as patch, gpu:
        for name, stand_in in stand_ins.items():
            patch.setattr(torch.cuda, name, stand_in)
        for name in dir(torch.optim.Optimizer):
            if name.endswith("graph_capture_health_check"):  # it asks the driver
                patch.setattr(torch.optim.Optimizer, name, lambda self: None)
        yield gpu
