"""Turns a trained network and its source images into a bundle."""

from pathlib import Path

import numpy as np
import torch
from safetensors import numpy as safetensors
from torch import Tensor, nn

from edgetailor_models import bundle
from edgetailor_models.architectures import weights_of
from edgetailor_models.calibration import fit_ladder
from edgetailor_models.evaluation import Outputs, run_all_exits
from edgetailor_models.folders import Labelled
from edgetailor_models.graphs import export_stages
from edgetailor_models.preprocess import InputSpec
from edgetailor_models.staged import StagedNetwork
from edgetailor_models.strangeness import ClassGeometry

STATISTICS_IMAGES = 4000
REPLAY_IMAGES = 1000
CHECK_IMAGES = 200


def pack(
    network: StagedNetwork, arch: str, spec: InputSpec, kept: Labelled, held_out: Labelled, out: Path
) -> bundle.Bundle:
    stages, graphs = export_stages(network, spec.size)
    held = run_all_exits(network, spec, held_out.images)
    files = {bundle.graph_name(index): graph for index, graph in enumerate(graphs)}
    files[bundle.WEIGHTS] = safetensors.save(weights_of(network))
    statistics = class_statistics(network, spec, kept.balanced_sample(STATISTICS_IMAGES), held)
    files[bundle.STATISTICS] = safetensors.save(statistics)
    samples = {"replay": kept.balanced_sample(REPLAY_IMAGES), "check": held_out.balanced_sample(CHECK_IMAGES)}
    files[bundle.SAMPLES] = safetensors.save(
        {f"{split}.{part}": getattr(data, part) for split, data in samples.items() for part in ("images", "labels")}
    )
    manifest = bundle.Manifest(
        arch=arch,
        classes=kept.classes,
        input=spec,
        stages=stages,
        ladder=fit_ladder(held.confidence, held.predictions == held_out.labels, [stage.macs for stage in stages]),
        sha256={name: bundle.checksum(content) for name, content in files.items()},
    )
    return bundle.write_bundle(out, manifest, files)


def class_statistics(network: StagedNetwork, spec: InputSpec, data: Labelled, held: Outputs) -> dict[str, np.ndarray]:
    """Each exit's class geometry, and each class's first two moments at the input of every normalisation layer."""
    moments: dict[nn.Module, list[Tensor]] = {norm: [] for norm in network.norm_layers().values()}

    def record(norm: nn.Module, inputs: tuple[Tensor]) -> None:
        moments[norm].append(torch.stack([inputs[0].mean((2, 3)), inputs[0].square().mean((2, 3))], 1))

    hooks = [norm.register_forward_pre_hook(record) for norm in moments]
    outputs = run_all_exits(network, spec, data.images)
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
