"""ONNX export, and stage costs."""

import io
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from edgetailor_models.bundle import StageSpec
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.networks.opaque import Opaque
from edgetailor_models.networks.staged import IMAGE, Carry, StagedNetwork

OPSET = 17

# Neither the exporter nor the counter can see inside torch's fused attention layer.
torch.backends.mha.set_fastpath_enabled(False)


class RecordingCarry(Carry):
    def __init__(self, tensors: Carry) -> None:
        super().__init__(tensors)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Tensor:
        self.read.add(name)
        return super().__getitem__(name)


class StageGraph(nn.Module):
    """One stage with positional inputs and outputs. Its tensors keep the names they have in the network."""

    def __init__(self, network: StagedNetwork, index: int, spec: StageSpec) -> None:
        super().__init__()
        self.stages = nn.ModuleDict({str(index): network.stages[index]})
        self.spec = spec

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        carry = dict(zip(self.spec.reads, inputs, strict=True))
        (stage,) = self.stages.values()
        return (*stage(carry), *(carry[name] for name in self.spec.writes))


class LastExit(nn.Module):
    def __init__(self, network: StagedNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)[-1].logits


@torch.no_grad()
def stage_costs(network: StagedNetwork, framing: Framing) -> list[int]:
    """Multiply-adds to reach each exit."""
    # The counter sees inside attention only in its plain form.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        return [counter.get_total_flops() // 2 for _ in network.exits({IMAGE: _blank(framing)})]


@torch.no_grad()
def export_stages(network: StagedNetwork, framing: Framing) -> tuple[list[StageSpec], list[bytes]]:
    """The graphs hold no weights: an engine supplies them by name, so an update needs no new export."""
    if isinstance(network, Opaque):
        return [network.spec], [network.graph]
    carry: Carry = {IMAGE: _blank(framing)}
    macs, reads, made = stage_costs(network, framing), [], []
    for stage in network.stages:
        stage(recording := RecordingCarry(carry))
        reads.append(recording.read & carry.keys())
        made.append(recording.keys() - carry.keys())
        carry = dict(recording)
    specs, graphs = [], []
    for index in range(len(macs)):
        writes = made[index] & set().union(*reads[index + 1 :])
        specs.append(spec := StageSpec(macs=macs[index], reads=sorted(reads[index]), writes=sorted(writes)))
        inputs = {name: carry[name].clone() for name in spec.reads}
        graph = _export(StageGraph(network, index, spec), inputs, ["logits", "features", *spec.writes], weights=False)
        graphs.append(_with_external_weights(graph, spec.reads))
    return specs, graphs


def export_whole(network: StagedNetwork, framing: Framing) -> bytes:
    """Normalised (N, C, H, W) float32 images in, the last exit's logits out."""
    return _export(LastExit(network), {IMAGE: _blank(framing)}, ["logits"], weights=True)


def _blank(framing: Framing) -> Tensor:
    return torch.zeros(1, *framing.shape).permute(0, 3, 1, 2).contiguous()


def _export(module: nn.Module, inputs: Carry, outputs: list[str], weights: bool) -> bytes:
    file = io.BytesIO()
    # The tracing exporter is twenty times faster than its successor, and is the one that JetPack 6's torch has.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in [*inputs, *outputs]},
            export_params=weights,
            do_constant_folding=weights,
            keep_initializers_as_inputs=not weights,  # or tensors that happen to be equal would be merged
            opset_version=OPSET,
            dynamo=False,
        )
    return file.getvalue()


def _with_external_weights(graph: bytes, reads: Sequence[str]) -> bytes:
    model = onnx.load_from_string(graph)
    for weight in [value for value in model.graph.input if value.name not in reads]:
        model.graph.input.remove(weight)
        shape = [dimension.dim_value for dimension in weight.type.tensor_type.shape.dim]
        model.graph.initializer.append(external_weight(weight.name, shape))
    return model.SerializeToString()


def external_weight(name: str, shape: Sequence[int]) -> onnx.TensorProto:
    kinds = onnx.TensorProto
    tensor = onnx.TensorProto(name=name, data_type=kinds.FLOAT, dims=shape, data_location=kinds.EXTERNAL)
    tensor.external_data.add(key="location", value="supplied-by-the-engine")
    return tensor
