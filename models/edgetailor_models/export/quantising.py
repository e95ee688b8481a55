"""Rewrites stage graphs to run in 8-bit integers.

Activation ranges are fixed, since adapting brings activations back to the source's. Weights are not: each graph takes
the float weights by name, and holds the arithmetic that quantises them, which ONNX Runtime does once as it loads.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from edgetailor_models.bundle import StageSpec, Weights
from edgetailor_models.runtime.sessions import open_session

RESCALING = {"Conv", "Add"}
RANGE_KEEPING = {"Concat", "AveragePool", "MaxPool", "Resize", "Identity"}
FLOAT_TAIL = {"ReduceMean", "GlobalAveragePool", "Flatten", "Gemm", "Constant"}
FOLDED = {"BatchNormalization", "Relu"}
LEAST_WEIGHT_SCALE = 1e-6  # or a dead channel's bias would overflow 32 bits
CALIBRATION_BATCH = 16
NARROW = 16
PLAIN_3X3 = {"kernel_shape": [3, 3], "strides": [1, 1], "dilations": [1, 1], "pads": [1, 1, 1, 1], "group": 1}

Range = list[float]  # shared by every tensor that must have one scale
Shapes = dict[str, tuple[int, ...]]


def quantise_stages(
    graphs: Sequence[bytes], specs: Sequence[StageSpec], weights: Weights, images: np.ndarray
) -> list[bytes] | None:
    """None for a network with any part that integers suit badly, such as attention or a smooth activation."""
    models = [onnx.load_from_string(graph) for graph in graphs]
    chains = [_chains(model) for model in models]
    known = RESCALING | RANGE_KEEPING | FLOAT_TAIL
    if chains[0][0][0].op_type != "Conv" or any(chain[0].op_type not in known for stage in chains for chain in stage):
        return None
    kinds = [[chain[0].op_type for chain in stage] for stage in chains]
    pooled = (list(itertools.dropwhile(lambda kind: kind not in FLOAT_TAIL - {"Constant"}, stage)) for stage in kinds)
    if any(set(tail) - FLOAT_TAIL for tail in pooled):  # as where a convolution follows the pooling
        return None
    ranges, shapes = _measure(models, chains, specs, weights, images)
    return [
        Rewriter(index, spec, ranges, shapes).rewrite(model, stage)
        for index, (model, stage, spec) in enumerate(zip(models, chains, specs, strict=True))
    ]


def _chains(model: onnx.ModelProto) -> list[list[NodeProto]]:
    """The nodes, with each normalisation and ReLU joined to the convolution or sum that it alone follows."""
    _drop_aliases(model.graph)
    _join_constants(model.graph)
    uses = [name for node in model.graph.node for name in node.input] + [value.name for value in model.graph.output]
    by_output: dict[str, list[NodeProto]] = {}
    for node in model.graph.node:
        before = by_output.get(node.input[0]) if node.op_type in FOLDED and uses.count(node.input[0]) == 1 else None
        joins = before and before[-1].op_type in ({"Conv"} if node.op_type != "Relu" else {*RESCALING, *FOLDED})
        by_output[node.output[0]] = [*(by_output.pop(node.input[0]) if joins else []), node]
    return list(by_output.values())


def _drop_aliases(graph: onnx.GraphProto) -> None:
    outputs, aliases = {value.name for value in graph.output}, dict[str, str]()
    for node in list(graph.node):
        node.input[:] = [aliases.get(name, name) for name in node.input]
        if node.op_type == "Identity" and node.output[0] not in outputs:
            aliases[node.output[0]] = node.input[0]
            graph.node.remove(node)


def _join_constants(graph: onnx.GraphProto) -> None:
    """The exporter spells out a resize's factors as a Concat, which is no activation."""
    constants = {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        if node.op_type == "Concat" and constants.keys() >= set(node.input):
            joined = np.concatenate([numpy_helper.to_array(constants[name]) for name in node.input])
            node.CopyFrom(helper.make_node("Constant", [], node.output, value=numpy_helper.from_array(joined)))


def _key(stage: int, spec: StageSpec, name: str) -> str:
    return name if name in spec.reads or name in spec.writes else f"{stage}:{name}"


def _data_inputs(node: NodeProto) -> list[str]:
    return list(node.input if node.op_type in ("Add", "Concat") else node.input[:1])


def _measure(
    models: list[onnx.ModelProto],
    chains: list[list[list[NodeProto]]],
    specs: Sequence[StageSpec],
    weights: Weights,
    images: np.ndarray,
) -> tuple[dict[str, Range], Shapes]:
    ranges: dict[str, Range] = {}
    shapes: Shapes = {}
    carries = [
        {"image": images[start : start + CALIBRATION_BATCH]} for start in range(0, len(images), CALIBRATION_BATCH)
    ]
    for index, (model, stage, spec) in enumerate(zip(models, chains, specs, strict=True)):
        measured = [chain for chain in stage if chain[0].op_type not in FLOAT_TAIL]
        names = [chain[-1].output[0] for chain in measured]
        probe = onnx.ModelProto()
        probe.CopyFrom(model)
        probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in spec.writes)
        session = open_session(probe.SerializeToString(), weights, index)
        extremes = []
        for carry in carries:
            values = dict(zip(names, session.run(names, {name: carry[name] for name in spec.reads}), strict=True))
            carry.update({name: values[name] for name in spec.writes})
            extremes.append([[min(0, value.min()), max(0, value.max())] for value in values.values()])
        for chain, name, extreme in zip(measured, names, np.mean(extremes, 0).tolist(), strict=True):
            ranges[_key(index, spec, name)], shapes[_key(index, spec, name)] = extreme, values[name].shape
            if chain[0].op_type in RANGE_KEEPING:
                _share(ranges, [_key(index, spec, each) for each in (name, *_data_inputs(chain[0]))])
    return ranges, shapes


def _share(ranges: dict[str, Range], keys: list[str]) -> None:
    """With one scale, joining tensors is a plain copy."""
    members = [ranges[key] for key in keys]
    whole = [min(low for low, _ in members), max(high for _, high in members)]
    ranges.update({key: whole for key, own in ranges.items() if any(own is member for member in members)})


class Rewriter:
    def __init__(self, stage: int, spec: StageSpec, ranges: dict[str, Range], shapes: Shapes) -> None:
        self._stage, self._spec, self._ranges, self._shapes = stage, spec, ranges, shapes
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._names = (f"q{number}" for number in itertools.count())
        self._integers: dict[str, str] = {}

    def rewrite(self, model: onnx.ModelProto, chains: list[list[NodeProto]]) -> bytes:
        """Carried tensors stay integers with channels last, as the kernels want them."""
        for name in sorted(set(self._spec.reads) - {"image"}):
            self._integers[name] = self._op("Transpose", name, perm=[0, 3, 1, 2])
        for chain in chains:
            self._rewrite_chain(chain)
        for name in self._spec.writes:
            self._nodes.append(helper.make_node("Transpose", [self._integers[name]], [name], perm=[0, 2, 3, 1]))
        for value in [*model.graph.input, *model.graph.output]:
            if value.name in {*self._spec.reads, *self._spec.writes} - {"image"}:
                value.CopyFrom(helper.make_tensor_value_info(value.name, TensorProto.UINT8, [None] * 4))
        graph = model.graph
        weights = [*graph.initializer, *self._constants]
        rewritten = helper.make_graph(self._nodes, graph.name, graph.input, graph.output, weights)
        opsets = [*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(rewritten, opset_imports=opsets, ir_version=model.ir_version).SerializeToString()

    def _rewrite_chain(self, chain: list[NodeProto]) -> None:
        node, output = chain[0], chain[-1].output[0]
        kind, options = node.op_type, {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if kind in FLOAT_TAIL:
            inputs = [
                self._op("DequantizeLinear", *self._scaled(name)) if name in self._integers else name
                for name in node.input
            ]
            self._nodes.append(helper.make_node(kind, inputs, node.output, **options))
            return
        if "image" in node.input:
            # A dark frame spans few grey levels, and rounding them a second time would cost accuracy.
            chain[-1].output[0] = next(self._names)
            self._nodes.extend(chain)
            self._integers[output] = self._op("QuantizeLinear", chain[-1].output[0], *self._scale(output))
            return
        # A ReLU needs no node: its range starts at zero, and the integers saturate there.
        scaled = [part for name in _data_inputs(node) for part in self._scaled(name)]
        if kind == "Conv":
            result = self._convolve(chain, scaled, options)
        elif kind in ("Add", "AveragePool"):
            result = self._op(f"QLinear{kind}", *scaled, *self._scale(output), domain="com.microsoft", **options)
        else:
            result = self._op(kind, *(self._integers.get(name, name) for name in node.input), **options)
        self._integers[output] = result

    def _convolve(self, chain: list[NodeProto], scaled: list[str], options: dict[str, Any]) -> str:
        op, output = self._op, chain[-1].output[0]
        weight, scale, zero, bias = self._kernel(chain, scaled[1])
        _, channels, _, width = self._shapes[_key(self._stage, self._spec, output)]
        if channels > NARROW or width % 2 or any(options[name] != value for name, value in PLAIN_3X3.items()):
            return op("QLinearConv", *scaled, weight, scale, zero, *self._scale(output), bias, **options)
        # So few filters leave the kernel waiting on memory. Make two neighbouring pixels at once, with twice as many.
        sides = (op("Pad", weight, self._constant([0, 0, 0, left, 0, 0, 0, 1 - left], np.int64)) for left in (0, 1))
        weight, scale, bias = (op("Concat", *pair, axis=0) for pair in (sides, (scale, scale), (bias, bias)))
        options = options | {"kernel_shape": [3, 4], "strides": [1, 2]}
        pairs = op(
            "Transpose",
            op("QLinearConv", *scaled, weight, scale, zero, *self._scale(output), bias, **options),
            perm=[0, 2, 3, 1],
        )
        return op("Transpose", op("Reshape", pairs, self._constant([0, 0, -1, channels], np.int64)), perm=[0, 3, 1, 2])

    def _kernel(self, chain: list[NodeProto], input_scale: str) -> tuple[str, str, str, str]:
        """Weights, their scales and zero point, and the bias, with any normalisation folded in."""
        op, by_channel = self._op, self._constant([-1, 1, 1, 1], np.int64)
        inputs = chain[0].input
        weight, bias = inputs[1], inputs[2] if len(inputs) > 2 else self._constant(0)
        for norm in (node for node in chain if node.op_type == "BatchNormalization"):
            _, gain, shift, mean, variance = norm.input
            factor = op(
                "Div",
                gain,
                op("Sqrt", op("Add", variance, self._constant(helper.get_node_attr_value(norm, "epsilon")))),
            )
            weight = op("Mul", weight, op("Reshape", factor, by_channel))
            bias = op("Add", shift, op("Mul", op("Sub", bias, mean), factor))
        largest = op("ReduceMax", op("Abs", weight), axes=[1, 2, 3], keepdims=0)
        scale = op("Max", op("Div", largest, self._constant(127)), self._constant(LEAST_WEIGHT_SCALE))
        zero = self._constant(0, np.int8)
        weight = op("Cast", op("Round", op("Div", weight, op("Reshape", scale, by_channel))), to=TensorProto.INT8)
        bias = op("Cast", op("Round", op("Div", bias, op("Mul", scale, input_scale))), to=TensorProto.INT32)
        return weight, scale, zero, bias

    def _scaled(self, name: str) -> tuple[str, str, str]:
        return self._integers[name], *self._scale(name)

    def _scale(self, name: str) -> tuple[str, str]:
        low, high = self._ranges[_key(self._stage, self._spec, name)]
        step = max(high - low, 1e-6) / 255
        return self._constant(step), self._constant(round(-low / step), np.uint8)

    def _constant(self, value: Any, dtype: type = np.float32) -> str:
        self._constants.append(numpy_helper.from_array(np.array(value, dtype), next(self._names)))
        return self._constants[-1].name

    def _op(self, kind: str, *inputs: str, **options: Any) -> str:
        self._nodes.append(helper.make_node(kind, inputs, [next(self._names)], **options))
        return self._nodes[-1].output[0]
