"""The two ways to a bundle: train a network, or bring its weights."""

from dataclasses import replace
from pathlib import Path

import torch

from edgetailor_models.bundle import Bundle
from edgetailor_models.data.folders import Files
from edgetailor_models.data.reading import read_files
from edgetailor_models.data.layout import Layout
from edgetailor_models.data.preprocess import Framing, InputSpec
from edgetailor_models.data.splits import Splits, hold_out
from edgetailor_models.export.packing import pack
from edgetailor_models.networks.architectures import build_network, timm_settings
from edgetailor_models.networks.checkpoints import (
    has_exits,
    load_checkpoint,
    pretrained_network,
    pretrained_teacher,
    read_checkpoint,
)
from edgetailor_models.networks.staged import StagedNetwork
from edgetailor_models.networks.teacher import Teacher
from edgetailor_models.runtime.allocator import keep_freed_memory
from edgetailor_models.runtime.devices import training_device
from edgetailor_models.training.loop import OnStep, Trainer
from edgetailor_models.training.probing import fit_classifiers
from edgetailor_models.training.recipe import Recipe

FITTING_IMAGES = 2000


def read_splits(files: Files, held_out: Files | None, framing: Framing) -> Splits:
    data = read_files(files, framing, list(files))
    return Splits(data, read_files(held_out, framing, data.classes)) if held_out else hold_out(data)


def new_network(recipe: Recipe, classes: int, framing: Framing) -> StagedNetwork:
    torch.manual_seed(recipe.seed)
    if recipe.pretrained:
        return pretrained_network(recipe.arch, classes, framing, recipe.exits, recipe.pretrained)
    return build_network(recipe.arch, classes, framing, recipe.exits)


def train_bundle(splits: Splits, framing: Framing, recipe: Recipe, out: Path, on_step: OnStep) -> Bundle | None:
    """Under torchrun, only the first process returns the bundle."""
    teacher = _teacher_for(recipe, framing)
    if recipe.pretrained and framing.layout is Layout.RGB:
        settings = timm_settings(recipe.arch)
        spec = InputSpec(**framing.model_dump(), mean=settings.mean, std=settings.std)
    else:
        spec = InputSpec.fitted_to(framing, splits.kept.balanced_sample(FITTING_IMAGES).images)
    network = new_network(recipe, len(splits.kept.classes), framing)
    if recipe.pretrained:
        fit_classifiers(network, spec, splits.kept)
    return _train_and_pack(network, teacher, splits, spec, recipe, out, on_step)


def import_bundle(
    weights: Path, splits: Splits, spec: InputSpec, recipe: Recipe, out: Path, on_step: OnStep
) -> Bundle | None:
    """With `recipe.exits`, a backbone that has none gains them."""
    tensors, teacher = read_checkpoint(weights), _teacher_for(recipe, spec)
    torch.manual_seed(recipe.seed)
    network = build_network(recipe.arch, len(splits.kept.classes), spec, recipe.exits or has_exits(tensors))
    load_checkpoint(network, tensors, weights)
    if has_exits(tensors) or not recipe.exits:
        return pack(network, recipe.arch, spec, splits, out, teacher)
    attaching = replace(recipe, pretrained=str(weights), exits_only=True, distillation=True)
    return _train_and_pack(network, teacher, splits, spec, attaching, out, on_step)


def _teacher_for(recipe: Recipe, framing: Framing) -> Teacher | None:
    """Fetched before the long work, so that a failed download costs none."""
    keep_freed_memory()
    wanted = recipe.teacher and framing.layout is Layout.RGB
    return pretrained_teacher(recipe.teacher or "", framing).to(training_device()) if wanted else None


def _train_and_pack(
    network: StagedNetwork,
    teacher: Teacher | None,
    splits: Splits,
    spec: InputSpec,
    recipe: Recipe,
    out: Path,
    on_step: OnStep,
) -> Bundle | None:
    checkpoint = Path(f"{out.absolute()}.checkpoint")
    trainer = Trainer(network, splits.kept, spec, recipe)
    trainer.run(checkpoint, on_step)
    if trainer.rank:
        return None
    bundle = pack(network, recipe.arch, spec, splits, out, teacher, recipe.hardens)
    checkpoint.unlink()
    return bundle
