"""The two ways to a bundle: train a network, or bring its weights."""

from dataclasses import replace
from pathlib import Path

import torch

from edgetailor_models.bundle import Bundle
from edgetailor_models.data.folders import Files, read_files
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.layout import Layout
from edgetailor_models.data.preprocess import Framing, InputSpec
from edgetailor_models.export.packing import pack
from edgetailor_models.networks.architectures import build_network, timm_settings
from edgetailor_models.networks.checkpoints import has_exits, load_checkpoint, pretrained_network, read_checkpoint
from edgetailor_models.networks.staged import StagedNetwork
from edgetailor_models.training.loop import OnStep, Trainer
from edgetailor_models.training.probing import fit_classifier
from edgetailor_models.training.recipe import Recipe

FITTING_IMAGES = 2000

Splits = tuple[Labelled, Labelled]  # to train on, and held out


def read_splits(files: Files, held_out: Files | None, framing: Framing) -> Splits:
    data = read_files(files, framing, list(files))
    return (data, read_files(held_out, framing, data.classes)) if held_out else data.hold_out()


def new_network(recipe: Recipe, classes: int, framing: Framing) -> StagedNetwork:
    torch.manual_seed(recipe.seed)
    if recipe.pretrained:
        return pretrained_network(recipe.arch, classes, framing, recipe.exits, recipe.pretrained)
    return build_network(recipe.arch, classes, framing, recipe.exits)


def train_bundle(splits: Splits, framing: Framing, recipe: Recipe, out: Path, on_step: OnStep) -> Bundle | None:
    """Under torchrun, only the first process returns the bundle."""
    if recipe.pretrained and framing.layout is Layout.RGB:
        settings = timm_settings(recipe.arch)
        spec = InputSpec(**framing.model_dump(), mean=settings.mean, std=settings.std)
    else:
        spec = InputSpec.fitted_to(framing, splits[0].balanced_sample(FITTING_IMAGES).images)
    network = new_network(recipe, len(splits[0].classes), framing)
    if recipe.pretrained:
        fit_classifier(network, spec, splits[0])
    return _train_and_pack(network, splits, spec, recipe, out, on_step)


def import_bundle(
    weights: Path, splits: Splits, spec: InputSpec, recipe: Recipe, out: Path, on_step: OnStep
) -> Bundle | None:
    """With `recipe.exits`, a backbone that has none gains them."""
    tensors = read_checkpoint(weights)
    torch.manual_seed(recipe.seed)
    network = build_network(recipe.arch, len(splits[0].classes), spec, recipe.exits or has_exits(tensors))
    load_checkpoint(network, tensors, weights)
    if has_exits(tensors) or not recipe.exits:
        return pack(network, recipe.arch, spec, *splits, out)
    attaching = replace(recipe, pretrained=str(weights), exits_only=True, distillation=True)
    return _train_and_pack(network, splits, spec, attaching, out, on_step)


def _train_and_pack(
    network: StagedNetwork, splits: Splits, spec: InputSpec, recipe: Recipe, out: Path, on_step: OnStep
) -> Bundle | None:
    checkpoint = Path(f"{out.absolute()}.checkpoint")
    trainer = Trainer(network, splits[0], spec, recipe)
    trainer.run(checkpoint, on_step)
    if trainer.rank:
        return None
    bundle = pack(network, recipe.arch, spec, *splits, out)
    checkpoint.unlink()
    return bundle
