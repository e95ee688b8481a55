"""Makes a stage graph of an ONNX classifier from any tool: our input before it, and its classifier brought out."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from scipy.special import softmax

from edgetailor_models.bundle import classifier_names
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.errors import UserError
from edgetailor_models.export.graphs import external_weight
from edgetailor_models.networks.opaque import Opaque
from edgetailor_models.networks.staged import IMAGE
from edgetailor_models.runtime.sessions import open_session

THEIRS = "theirs/"
LEAST_PROBABILITY = 1e-12
TRIAL_FRAMES = 4


class OnnxFile:
    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            self._model = onnx.compose.add_prefix(onnx.load(file), THEIRS)
        except Exception as error:  # protobuf's errors share no base with ONNX's
            raise UserError(f"cannot read {file} as ONNX ({str(error)[:120]})") from error
        graph = self._model.graph
        inputs = [each for each in graph.input if each.name not in {tensor.name for tensor in graph.initializer}]
        self._shape = [each.dim_value for each in inputs[0].type.tensor_type.shape.dim] if inputs else []
        if len(inputs) != 1 or len(self._shape) != 4 or not graph.output:
            raise UserError(f"{file} is not an image classifier, which has one input of four axes")
        self._input, self._channels_last = inputs[0], self._shape[3] in (1, 3) and self._shape[1] not in (1, 3)

    @property
    def size(self) -> tuple[int, int] | None:
        """Its input's height and width, if it fixes them."""
        height, width = self._shape[1:3] if self._channels_last else self._shape[2:]
        return (height, width) if height and width else None

    def network(self, framing: Framing, classes: int) -> Opaque:
        model, images = (
            self._with_our_input(framing),
            np.random.default_rng(0).normal(size=(TRIAL_FRAMES, 1, framing.shape[2], *framing.shape[:2])),
        )
        macs, scores = _macs(model), self._model.graph.output[0].name
        try:
            outputs = _run(model, scores, images)
        except UserError:
            raise
        except Exception as error:  # ONNX Runtime's have no common base either
            raise UserError(
                f"{self._file} can't run on {framing.width}x{framing.height} input ({str(error)[:200]})"
            ) from error
        if outputs.shape[1] != classes:
            raise UserError(f"{self._file} gives {outputs.shape[1]} scores a frame, and there are {classes} classes")
        are_probabilities = outputs.min() >= 0 and np.allclose(outputs.sum(1), 1, atol=0.02)
        expected = outputs if are_probabilities else softmax(outputs, 1)
        if found := _last_linear_layer(model, classes):
            name, weight, bias = found
            features = _run(model, name, images)
            if features.shape[1] == weight.shape[1] and np.allclose(
                softmax(features @ weight.T + bias, 1), expected, atol=2e-3
            ):
                return Opaque(_as_stage(model, name, weight.shape, False), weight, bias, macs)
        graph = _as_stage(model, scores, (classes, classes), are_probabilities)
        return Opaque(graph, np.eye(classes, dtype=np.float32), np.zeros(classes, np.float32), macs)

    def _with_our_input(self, framing: Framing) -> onnx.ModelProto:
        (model := onnx.ModelProto()).CopyFrom(self._model)
        graph, (height, width, channels), kind = model.graph, framing.shape, self._input.type.tensor_type.elem_type
        wants_grey = channels == 3 and self._shape[3 if self._channels_last else 1] == 1
        graph.initializer.append(
            numpy_helper.from_array(np.array([0.299, 0.587, 0.114], "f4").reshape(1, 3, 1, 1), "to grey")
        )
        steps: list[tuple[str, list[str], dict[str, Any]]] = [("Conv", ["to grey"], {})] * wants_grey
        steps += [("Transpose", [], {"perm": [0, 2, 3, 1]})] * self._channels_last
        steps += [("Round", [], {})] * (kind in (TensorProto.UINT8, TensorProto.INT8)) + [("Cast", [], {"to": kind})]
        names = [IMAGE, *(f"input {number}" for number in range(1, len(steps))), self._input.name]
        for number, (op, others, options) in enumerate(steps):
            graph.node.insert(number, helper.make_node(op, [names[number], *others], [names[number + 1]], **options))
        del graph.input[:], graph.value_info[:]
        graph.input.append(helper.make_tensor_value_info(IMAGE, TensorProto.FLOAT, [1, channels, height, width]))
        model.ir_version = max(model.ir_version, 4)  # before which every weight had to be an input too
        return model


def _ending_in(model: onnx.ModelProto, name: str, take_log: bool = False) -> onnx.ModelProto:
    """A copy whose one output is that tensor, as "features"."""
    (copy := onnx.ModelProto()).CopyFrom(model)
    graph = copy.graph
    graph.initializer.append(numpy_helper.from_array(np.array([1, -1]), "one row"))
    graph.initializer.append(numpy_helper.from_array(np.array([LEAST_PROBABILITY], "f4"), "least"))
    graph.node.append(helper.make_node("Cast", [name], ["floats"], to=TensorProto.FLOAT))
    if take_log:
        graph.node.append(helper.make_node("Add", ["floats", "least"], ["positive"]))
        graph.node.append(helper.make_node("Log", ["positive"], ["logs"]))
    graph.node.append(helper.make_node("Reshape", ["logs" if take_log else "floats", "one row"], ["features"]))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("features", TensorProto.FLOAT, None))
    return copy


def _run(model: onnx.ModelProto, name: str, images: np.ndarray) -> np.ndarray:
    session = open_session(_ending_in(model, name).SerializeToString(), {}, 0)
    return np.concatenate([session.run(None, {IMAGE: image.astype(np.float32)})[0] for image in images])


def _as_stage(model: onnx.ModelProto, name: str, shape: tuple[int, ...], take_log: bool) -> bytes:
    stage, (weight, bias) = _ending_in(model, name, take_log), classifier_names(0)
    stage.graph.initializer.extend([external_weight(weight, shape), external_weight(bias, shape[:1])])
    stage.graph.node.append(helper.make_node("Gemm", ["features", weight, bias], ["logits"], transB=1))
    stage.graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, None))
    return stage.SerializeToString()


def _last_linear_layer(model: onnx.ModelProto, classes: int) -> tuple[str, np.ndarray, np.ndarray] | None:
    """What it reads, its weight and its bias. It is only a guess until it has given the model's own answers."""
    constants, nodes = {tensor.name: tensor for tensor in model.graph.initializer}, model.graph.node
    last = next((node for node in reversed(nodes) if node.op_type in ("Gemm", "MatMul", "Conv")), None)
    if last is None or last.input[1] not in constants:
        return None
    weight = numpy_helper.to_array(constants[last.input[1]]).astype(np.float32)
    is_by_class = last.op_type == "Conv" or any(each.name == "transB" and each.i for each in last.attribute)
    weight = weight.reshape(len(weight), -1) if is_by_class else weight.T
    added = [name for node in nodes if node.op_type == "Add" and last.output[0] in node.input for name in node.input]
    biases = [numpy_helper.to_array(constants[name]).ravel() for name in [*last.input[2:], *added] if name in constants]
    if weight.ndim != 2 or len(weight) != classes or any(len(bias) != classes for bias in biases):
        return None
    return last.input[0], np.ascontiguousarray(weight), sum(biases, np.zeros(classes)).astype(np.float32)


def _macs(model: onnx.ModelProto) -> int:
    """Of the convolutions and matrix products, as far as their shapes can be told."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {each.name: list(each.dims) for each in graph.initializer}
    for each in [*graph.input, *graph.value_info, *graph.output]:
        shapes[each.name] = [max(1, axis.dim_value) for axis in each.type.tensor_type.shape.dim]
    total = 1
    for node in graph.node:
        outputs = math.prod(shapes.get(node.output[0], []))
        if node.op_type in ("Conv", "ConvInteger", "QLinearConv"):
            total += outputs * math.prod(shapes.get(node.input[3 if node.op_type == "QLinearConv" else 1], [])[1:])
        elif node.op_type in ("Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"):
            total += outputs * math.prod(shapes.get(node.input[0], [])[-1:])
    return total
