"""The two ways to a bundle: train a network, or bring its weights."""

from pathlib import Path

import torch

from edgetailor_models.architectures import build_network, load_checkpoint
from edgetailor_models.bundle import Bundle
from edgetailor_models.folders import Labelled
from edgetailor_models.packing import pack
from edgetailor_models.preprocess import InputSpec
from edgetailor_models.training import OnStep, Recipe, Trainer


def train_bundle(data: Labelled, arch: str, recipe: Recipe, out: Path, on_step: OnStep) -> Bundle:
    kept, held_out = data.hold_out()
    spec = InputSpec.fitted_to(kept.images)
    torch.manual_seed(recipe.seed)
    network = build_network(arch, len(data.classes))
    checkpoint = Path(f"{out.absolute()}.checkpoint")
    Trainer(network, kept, spec, recipe).run(checkpoint, on_step)
    bundle = pack(network, arch, spec, kept, held_out, out)
    checkpoint.unlink()
    return bundle


def import_bundle(weights: Path, data: Labelled, arch: str, spec: InputSpec, out: Path) -> Bundle:
    network = build_network(arch, len(data.classes))
    load_checkpoint(network, weights)
    return pack(network, arch, spec, *data.hold_out(), out)
