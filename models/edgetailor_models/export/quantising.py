"""Rewrites stage graphs to run in 8-bit integers.

Activation ranges are fixed, since adapting brings activations back to the source's. Weights are not: each graph takes
the float weights by name, and holds the arithmetic that quantises them, which ONNX Runtime does once as it loads.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from edgetailor_models.bundle import StageSpec, Weights
from edgetailor_models.export.ranges import Chain, Graph, Plan, data_inputs, groups_of, plan_integers

LEAST_WEIGHT_SCALE = 1e-6  # or a dead channel's bias would overflow 32 bits
NARROW = 16
CHANNELS_AT_ONCE = 4  # the quick kernels need a multiple of this
PLAIN_3X3 = {"kernel_shape": [3, 3], "strides": [1, 1], "dilations": [1, 1], "pads": [1, 1, 1, 1], "group": 1}


def quantise_stages(
    graphs: Sequence[bytes], specs: Sequence[StageSpec], weights: Weights, images: np.ndarray
) -> list[bytes] | None:
    """None for a network with any part that integers suit badly, such as attention or a smooth activation."""
    opened = [Graph(index, spec, graphs[index]) for index, spec in enumerate(specs)]
    plan = plan_integers(opened, weights, images)
    return [Rewriter(graph, plan).rewrite() for graph in opened] if plan else None


class Rewriter:
    def __init__(self, graph: Graph, plan: Plan) -> None:
        self._graph, self._key, self._plan = graph, graph.key, plan
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._names = (f"q{number}" for number in itertools.count())
        self._integers: dict[str, str] = {}

    def rewrite(self) -> bytes:
        """Carried tensors stay integers with channels last, as the kernels want them."""
        model, spec, integers = self._graph.model, self._graph.spec, self._plan.integers
        for name in sorted(integers & set(spec.reads)):
            self._integers[name] = self._op("Transpose", name, perm=[0, 3, 1, 2])
        for chain in self._graph.chains:
            self._rewrite_chain(chain)
        for name in sorted(integers & set(spec.writes)):
            self._nodes.append(helper.make_node("Transpose", [self._integers[name]], [name], perm=[0, 2, 3, 1]))
        for value in [*model.graph.input, *model.graph.output]:
            if value.name in integers:
                value.CopyFrom(helper.make_tensor_value_info(value.name, TensorProto.UINT8, [None] * 4))
        graph = model.graph
        weights = [*graph.initializer, *self._constants]
        rewritten = helper.make_graph(self._nodes, graph.name, graph.input, graph.output, weights)
        opsets = [*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(rewritten, opset_imports=opsets, ir_version=model.ir_version).SerializeToString()

    def _rewrite_chain(self, chain: Chain) -> None:
        node, output = chain[0], chain[-1].output[0]
        kind, options = node.op_type, {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if self._key(output) not in self._plan.integers:
            node.input[:] = [
                self._op("DequantizeLinear", *self._scaled(name)) if name in self._integers else name
                for name in node.input
            ]
            self._nodes.extend(chain)
            return
        if "image" in node.input:
            # A dark frame spans few grey levels, and rounding them a second time would cost accuracy.
            chain[-1].output[0] = next(self._names)
            self._nodes.extend(chain)
            self._integers[output] = self._op("QuantizeLinear", chain[-1].output[0], *self._scale(output))
            return
        if node.input[0] not in self._integers:
            self._integers[output] = self._convolve_floats(chain, options)
            return
        # A ReLU needs no node: its range starts at zero, and the integers saturate there.
        scaled = [part for name in data_inputs(node) for part in self._scaled(name)]
        if kind == "Conv":
            result = self._convolve(chain, scaled, options)
        elif kind in ("Add", "AveragePool"):
            result = self._op(f"QLinear{kind}", *scaled, *self._scale(output), domain="com.microsoft", **options)
        else:
            result = self._op(kind, *(self._integers.get(name, name) for name in node.input), **options)
        self._integers[output] = result

    def _convolve_floats(self, chain: Chain, options: dict[str, Any]) -> str:
        name = chain[0].input[0]
        weight, scale, zero, bias = self._kernel(chain, (taken := self._scale(name))[0])
        spare = -self._plan.shapes[self._key(name)][1] % CHANNELS_AT_ONCE * (groups_of(chain[0]) == 1)
        pads = self._constant([0, 0, 0, 0, 0, spare, 0, 0], np.int64)
        values, weight = (self._op("Pad", each, pads) for each in (self._op("QuantizeLinear", name, *taken), weight))
        given = self._scale(chain[-1].output[0])
        return self._op("QLinearConv", values, *taken, weight, scale, zero, *given, bias, **options)

    def _convolve(self, chain: Chain, scaled: list[str], options: dict[str, Any]) -> str:
        op, output = self._op, chain[-1].output[0]
        weight, scale, zero, bias = self._kernel(chain, scaled[1])
        _, channels, _, width = self._plan.shapes[self._key(output)]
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

    def _kernel(self, chain: Chain, input_scale: str) -> tuple[str, str, str, str]:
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
        taken, given = (self._plan.divisors.get(self._key(name)) for name in (inputs[0], chain[-1].output[0]))
        if taken is not None:
            groups, filters = groups_of(chain[0]), self._plan.shapes[self._key(chain[-1].output[0])][1]
            by_filter = taken.reshape(groups, -1, 1, 1).repeat(filters // groups if groups > 1 else 1, 0)
            weight = op("Mul", weight, self._constant(by_filter))
        if given is not None:
            weight = op("Div", weight, self._constant(given.reshape(-1, 1, 1, 1)))
            bias = op("Div", bias, self._constant(given))
        largest = op("ReduceMax", op("Abs", weight), axes=[1, 2, 3], keepdims=0)
        scale = op("Max", op("Div", largest, self._constant(127)), self._constant(LEAST_WEIGHT_SCALE))
        zero = self._constant(0, np.int8)
        weight = op("Cast", op("Round", op("Div", weight, op("Reshape", scale, by_channel))), to=TensorProto.INT8)
        bias = op("Cast", op("Round", op("Div", bias, op("Mul", scale, input_scale))), to=TensorProto.INT32)
        return weight, scale, zero, bias

    def _scaled(self, name: str) -> tuple[str, str, str]:
        return self._integers[name], *self._scale(name)

    def _scale(self, name: str) -> tuple[str, str]:
        low, high = self._plan.ranges[self._key(name)]
        step = max(high - low, 1e-6) / 255
        return self._constant(step), self._constant(round(-low / step), np.uint8)

    def _constant(self, value: Any, dtype: type = np.float32) -> str:
        self._constants.append(numpy_helper.from_array(np.array(value, dtype), next(self._names)))
        return self._constants[-1].name

    def _op(self, kind: str, *inputs: str, **options: Any) -> str:
        self._nodes.append(helper.make_node(kind, inputs, [next(self._names)], **options))
        return self._nodes[-1].output[0]
