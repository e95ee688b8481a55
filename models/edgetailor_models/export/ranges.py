"""Which tensors of the stage graphs become 8-bit integers, and the range that each must cover."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from edgetailor_models.bundle import StageSpec, Weights
from edgetailor_models.runtime.sessions import open_session

RESCALING = {"Conv", "Add"}
RANGE_KEEPING = {"Concat", "AveragePool", "MaxPool", "Resize", "Identity"}
FOLDED = {"BatchNormalization", "Relu"}
CALIBRATION_BATCH = 16
QUIETEST_CHANNEL = 0.01  # of the loudest

Chain = list[NodeProto]  # a node, with any normalisation and ReLU that it alone feeds
Range = list[float]  # shared by every tensor that must have one scale


class Graph:
    def __init__(self, index: int, spec: StageSpec, graph: bytes) -> None:
        self.index, self.spec, self.model = index, spec, onnx.load_from_string(graph)
        self.chains = _chains(self.model)

    def key(self, name: str) -> str:
        """Unique over all stages."""
        return name if name in self.spec.reads or name in self.spec.writes else f"{self.index}:{name}"


@dataclass
class Plan:
    integers: set[str]
    ranges: dict[str, Range] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    divisors: dict[str, np.ndarray] = field(default_factory=dict)  # each channel is stored divided by its own


def plan_integers(graphs: Sequence[Graph], weights: Weights, images: np.ndarray) -> Plan | None:
    if not (integers := _integer_tensors(graphs)):
        return None
    plan, starts = Plan(integers), range(0, len(images), CALIBRATION_BATCH)
    carries = [{"image": images[start : start + CALIBRATION_BATCH]} for start in starts]
    for graph in graphs:
        _measure(graph, weights, carries, plan)
    return plan


def data_inputs(node: NodeProto) -> list[str]:
    return list(node.input if node.op_type in ("Add", "Concat") else node.input[:1])


def groups_of(convolution: NodeProto) -> int:
    return helper.get_node_attr_value(convolution, "group")


def _integer_tensors(graphs: Sequence[Graph]) -> set[str]:
    """Floats may come before the convolutions and after them. There are no integers if any would come between."""
    integers, late_floats = set[str](), set[str]()
    for graph in graphs:
        for node, *folded in graph.chains:
            kind, output = node.op_type, graph.key([node, *folded][-1].output[0])
            if kind in ("Conv", "MatMul") and late_floats & {*map(graph.key, node.input)}:
                return set()
            if kind == "Conv" or (
                kind in RESCALING | RANGE_KEEPING and integers >= {*map(graph.key, data_inputs(node))}
            ):
                integers.add(output)
            elif (integers | late_floats) & {*map(graph.key, node.input)}:
                late_floats.add(output)
    return integers


def _measure(graph: Graph, weights: Weights, carries: list[dict[str, np.ndarray]], plan: Plan) -> None:
    spec, convolved = graph.spec, [chain[0].input[0] for chain in graph.chains if chain[0].op_type == "Conv"]
    wanted = plan.integers | {*map(graph.key, [*convolved, *spec.writes])}
    chains = {chain[-1].output[0]: chain for chain in graph.chains if graph.key(chain[-1].output[0]) in wanted}
    probe = onnx.ModelProto()
    probe.CopyFrom(graph.model)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in chains if name not in spec.writes)
    session, batches = open_session(probe.SerializeToString(), weights, graph.index), []
    for carry in carries:
        values = dict(zip(chains, session.run([*chains], {name: carry[name] for name in spec.reads}), strict=True))
        carry.update({name: values[name] for name in spec.writes})
        batches.append({name: _extremes(value) for name, value in values.items()})
    extremes = {name: np.array([batch[name] for batch in batches]) for name in chains}
    for stream in _residual_streams(graph):
        # Its channels may differ eightyfold. The root shares that burden between activations and weights.
        reach = np.abs([extremes[name] for name in stream]).max((0, 1, 2))
        divisors = np.sqrt(np.maximum(reach / (reach.max() + 1e-12), QUIETEST_CHANNEL))
        plan.divisors |= dict.fromkeys(map(graph.key, stream), divisors)
    for name, chain in chains.items():
        key = graph.key(name)
        low, high = (extremes[name] / plan.divisors.get(key, 1)).swapaxes(0, 1)
        plan.ranges[key], plan.shapes[key] = [float(low.min(1).mean()), float(high.max(1).mean())], values[name].shape
        if chain[0].op_type in RANGE_KEEPING and key in plan.integers:
            _share(plan.ranges, [key, *map(graph.key, data_inputs(chain[0]))])


def _extremes(value: np.ndarray) -> np.ndarray:
    """The least and the most of each channel, with zero between them."""
    others = (0, *range(2, value.ndim))
    return np.array([value.min(others, initial=0), value.max(others, initial=0)])


def _residual_streams(graph: Graph) -> set[frozenset[str]]:
    """Tensors that are added to each other, where only integer convolutions make and read them."""
    streams: dict[str, frozenset[str]] = {}
    for chain in graph.chains:
        node, own = chain[0], frozenset(chain[-1].output[:1])
        if node.op_type == "Conv" and "image" not in node.input:
            streams |= dict.fromkeys(own, own)
        elif node.op_type == "Add" and streams.keys() >= set(node.input):
            joined = own.union(*(streams[name] for name in node.input))
            streams |= dict.fromkeys(joined, joined)

    def is_closed(stream: frozenset[str]) -> bool:
        readers = (chain for chain in graph.chains if stream & set(chain[0].input))
        return all(chain[0].op_type == "Conv" or chain[-1].output[0] in stream for chain in readers)

    return {each for each in streams.values() if len(each) > 1 and is_closed(each) and not each & {*graph.spec.writes}}


def _share(ranges: dict[str, Range], keys: list[str]) -> None:
    """With one scale, joining tensors is a plain copy."""
    members = [ranges[key] for key in keys]
    whole = [min(low for low, _ in members), max(high for _, high in members)]
    ranges.update({key: whole for key, own in ranges.items() if any(own is member for member in members)})


def _chains(model: onnx.ModelProto) -> list[Chain]:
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
