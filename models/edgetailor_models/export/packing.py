"""Turns a trained network and its source images into a bundle."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from safetensors import numpy as safetensors
from scipy.special import softmax
from torch import Tensor, nn

from edgetailor_models import bundle
from edgetailor_models.data.augmentation import with_faults
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.layout import Layout
from edgetailor_models.data.preprocess import InputSpec
from edgetailor_models.data.splits import Splits
from edgetailor_models.export.calibration import NEVER, fit_ladder
from edgetailor_models.export.graphs import export_stages
from edgetailor_models.export.quantising import quantise_stages
from edgetailor_models.export.teaching import pack_teacher
from edgetailor_models.networks.architectures import is_from_scratch, weights_of
from edgetailor_models.networks.evaluation import Outputs, run_all_exits
from edgetailor_models.networks.staged import IMAGE, StagedNetwork, norm_inputs
from edgetailor_models.networks.teacher import Teacher
from edgetailor_models.runtime.ood import ClassGeometry
from edgetailor_models.runtime.sessions import OnnxStage, open_session

# At most this many images, and this many bytes of them.
STATISTICS_SAMPLE = (4000, 100e6)
REPLAY_SAMPLE = (1000, 24e6)
CHECK_SAMPLE = (200, 4e6)
RANGE_SAMPLE = (256, 8e6)
INT8_CHECK_SAMPLE = (500, 20e6)
MOST_INT8_LOSS = 0.005


def pack(
    network: StagedNetwork,
    arch: str,
    spec: InputSpec,
    splits: Splits,
    out: Path,
    teacher: Teacher | None = None,
    hardened: bool = False,
    head: bundle.HeadSpec | None = None,
    imported: bool = False,
) -> bundle.Bundle:
    def sample(data: Labelled, limits: tuple[int, float]) -> Labelled:
        return data.balanced_sample(min(limits[0], int(limits[1] / spec.frame_bytes)))

    kept, held_out_images = splits.kept, len(splits.held_out.labels)
    held_out = splits.held_out if held_out_images else sample(kept, CHECK_SAMPLE)
    stages, graphs = export_stages(network, spec)
    weights, held = weights_of(network), run_all_exits(network, spec, held_out)
    files = {bundle.graph_name(index): graph for index, graph in enumerate(graphs)}
    # Eight bits would lose what a sensor's sixteen hold.
    if spec.layout is Layout.RGB and arch != bundle.ONNX_ARCH and find_spec("onnxruntime"):
        ranging, checking = (sample(kept, limits).images for limits in (RANGE_SAMPLE, INT8_CHECK_SAMPLE))
        if hardened:  # it will meet such frames with these very weights
            ranging, checking = (with_faults(each, np.arange(len(each)) % 2 == 0) for each in (ranging, checking))
        integer = quantise_stages(graphs, stages, weights, spec.normalise(ranging))
        checking = np.concatenate([checking, sample(held_out, INT8_CHECK_SAMPLE).images])
        if integer and expected_loss(integer, graphs, stages, weights, spec, checking) <= MOST_INT8_LOSS:
            files |= {bundle.graph_name(index, int8=True): graph for index, graph in enumerate(integer)}
    files[bundle.WEIGHTS] = safetensors.save(weights)
    files[bundle.STATISTICS] = safetensors.save(class_statistics(network, spec, sample(kept, STATISTICS_SAMPLE), held))
    samples = {"replay": sample(kept, REPLAY_SAMPLE), "check": sample(held_out, CHECK_SAMPLE)}
    files[bundle.SAMPLES] = safetensors.save(
        {f"{split}.{part}": getattr(data, part) for split, data in samples.items() for part in ("images", "labels")}
    )
    teacher_spec = None
    if teacher:
        teacher_spec, files[bundle.TEACHER] = pack_teacher(teacher, kept)
    correct, macs = held.predictions == held_out.labels, [stage.macs for stage in stages]
    manifest = bundle.Manifest(
        arch=arch,
        classes=kept.classes,
        input=spec,
        stages=stages,
        ladder=fit_ladder(held.confidence, correct, macs, held_out_images),
        held_out_images=held_out_images,
        pretrained=not is_from_scratch(arch),
        head=head,
        hardened=hardened and not is_from_scratch(arch),
        exact=imported and not is_from_scratch(arch),
        teacher=teacher_spec,
        sha256={name: bundle.checksum(content) for name, content in files.items()},
    )
    return bundle.write_bundle(out, manifest, files)


def pack_frozen(
    network: StagedNetwork, arch: str, spec: InputSpec, classes: list[str], out: Path, head: bundle.HeadSpec | None
) -> bundle.Bundle:
    """With no images, no exit can be shown safe and nothing but a blank frame is unknown."""
    stages, graphs = export_stages(network, spec)
    weights, statistics = weights_of(network), bundle.Weights()
    for exit in range(len(stages)):
        whitener = np.zeros((weights[bundle.classifier_names(exit)[0]].shape[1], 1), np.float32)
        geometry = ClassGeometry(whitener, np.zeros((len(classes), 1), np.float32), np.ones(1, np.float32))
        statistics |= geometry.to_statistics(exit)
    files = {bundle.graph_name(index): graph for index, graph in enumerate(graphs)}
    files |= {bundle.WEIGHTS: safetensors.save(weights), bundle.STATISTICS: safetensors.save(statistics)}
    files[bundle.SAMPLES] = safetensors.save({})
    whole = bundle.OperatingPoint(thresholds=[NEVER] * (len(stages) - 1) + [0], mean_macs=stages[-1].macs, accuracy=0)
    manifest = bundle.Manifest(
        arch=arch,
        classes=classes,
        input=spec,
        stages=stages,
        ladder=[whole],
        held_out_images=0,
        has_samples=False,
        head=head,
        sha256={name: bundle.checksum(content) for name, content in files.items()},
    )
    return bundle.write_bundle(out, manifest, files)


def expected_loss(
    rough: list[bytes],
    exact: list[bytes],
    stages: list[bundle.StageSpec],
    weights: bundle.Weights,
    spec: InputSpec,
    frames: np.ndarray,
) -> float:
    """What the last exit's changed answers cost, by the exact graphs' probabilities. It needs fewer images than top-1.

    An early exit answers only frames that it is sure of, and rounding doesn't change those.
    """

    def logits(graphs: list[bytes]) -> np.ndarray:
        runnable = [OnnxStage(open_session(graph, weights, index), stages[index]) for index, graph in enumerate(graphs)]
        carries = ({IMAGE: spec.normalise(frame[None])} for frame in frames)
        return np.array([[stage(carry)[0][0] for stage in runnable][-1] for carry in carries])

    probabilities = softmax(logits(exact), 1)
    return float(np.mean(probabilities.max(1) - probabilities[np.arange(len(frames)), logits(rough).argmax(1)]))


def class_statistics(network: StagedNetwork, spec: InputSpec, data: Labelled, held: Outputs) -> dict[str, np.ndarray]:
    """Each exit's class geometry, and each class's first two moments at every normalisation layer."""
    moments: dict[nn.Module, list[Tensor]] = {norm: [] for norm in network.norm_layers().values()}

    def record(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        values = norm_inputs(norm, inputs[0])
        moments[norm].append(torch.stack([values.mean(1), values.square().mean(1)], 1))

    hooks = [norm.register_forward_pre_hook(record) for norm in moments]
    outputs = run_all_exits(network, spec, data)
    for hook in hooks:
        hook.remove()

    statistics = {}
    for name, norm in network.norm_layers().items():
        by_frame = np.concatenate(moments[norm])
        statistics[f"{name}.moments"] = np.stack([by_frame[data.labels == c].mean(0) for c in range(len(data.classes))])
    for exit, features in enumerate(outputs.features):
        geometry = ClassGeometry.fit(features, data.labels, held.features[exit], held.predictions[exit])
        statistics |= geometry.to_statistics(exit)
    return statistics
