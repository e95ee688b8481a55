"""From folders of examples to a trained bundle."""

from pathlib import Path

import numpy as np
import torch

from edgetailor_models.bundle import HEAD_NAME, Bundle, HeadSpec
from edgetailor_models.data.folders import Files
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.layout import Layout
from edgetailor_models.data.preprocess import Framing, InputSpec
from edgetailor_models.data.reading import read_files
from edgetailor_models.data.splits import Splits, hold_out
from edgetailor_models.errors import UserError
from edgetailor_models.export.packing import pack
from edgetailor_models.networks.architectures import build_network, load_weights, timm_settings
from edgetailor_models.networks.pretrained import pretrained_network, pretrained_teacher
from edgetailor_models.networks.staged import StagedNetwork
from edgetailor_models.networks.teacher import Teacher
from edgetailor_models.runtime.allocator import keep_freed_memory
from edgetailor_models.runtime.devices import training_device
from edgetailor_models.training.loop import OnStep, Trainer
from edgetailor_models.training.probing import fit_classifiers
from edgetailor_models.training.recipe import Recipe

FITTING_IMAGES = 2000


def read_splits(files: Files, held_out: Files | None, framing: Framing) -> Splits:
    if not held_out:
        return hold_out(read_files(files, framing, list(files)))
    # Read as one, so that every bad file is named at once.
    data = read_files(
        {name: files.get(name, []) + held_out.get(name, []) for name in files | held_out}, framing, list(files)
    )
    is_held = np.concatenate([[False] * len(files[name]) + [True] * len(held_out.get(name, [])) for name in files])
    return Splits(data.subset(np.flatnonzero(~is_held)), data.subset(np.flatnonzero(is_held)))


def new_network(recipe: Recipe, classes: int, framing: Framing) -> StagedNetwork:
    torch.manual_seed(recipe.seed)
    if recipe.pretrained:
        return pretrained_network(recipe.arch, classes, framing, recipe.exits, recipe.pretrained)
    return build_network(recipe.arch, classes, framing, recipe.exits)


def train_bundle(splits: Splits, framing: Framing, recipe: Recipe, out: Path, on_step: OnStep) -> Bundle | None:
    """Under torchrun, only the first process returns the bundle."""
    teacher = teacher_for(recipe, framing)
    if recipe.pretrained and framing.layout is Layout.RGB:
        settings = timm_settings(recipe.arch)
        spec = InputSpec(**framing.model_dump(), mean=settings.mean, std=settings.std)
    else:
        spec = InputSpec.fitted_to(framing, splits.kept.balanced_sample(FITTING_IMAGES).images)
    network = new_network(recipe, len(splits.kept.classes), framing)
    if recipe.pretrained:
        fit_classifiers(network, spec, splits.kept)
    return train_and_pack(network, teacher, splits, spec, recipe, out, on_step)


def continue_bundle(earlier: Bundle, splits: Splits, recipe: Recipe, out: Path, on_step: OnStep) -> Bundle | None:
    """Its classes stay, in their order, even those with no new images: its own sample stands in for them."""
    manifest, teacher = earlier.manifest, teacher_for(recipe, earlier.manifest.input)
    classes = list(dict.fromkeys([*manifest.classes, *splits.kept.classes]))
    if manifest.is_opaque or not (manifest.has_samples or len(classes) == len(splits.kept.classes)):
        raise UserError(f"{earlier.path} was imported from ONNX or without images, so training can't go on from it")
    splits = Splits(*(each.with_classes(classes) for each in splits))
    if manifest.has_samples:
        kept = _joined(splits.kept, earlier.samples("replay"))
        splits = Splits(kept, _without(_joined(splits.held_out, earlier.samples("check")), kept))
    torch.manual_seed(recipe.seed)
    head = manifest.head and manifest.head.model_copy(update={"widths": [*manifest.head.widths[:-1], len(classes)]})
    network = build_network(manifest.arch, len(classes), manifest.input, len(manifest.stages) > 1, head)
    load_weights(network, {name: value for name, value in earlier.weights.items() if not HEAD_NAME.fullmatch(name)})
    fit_classifiers(network, manifest.input, splits.kept)
    return train_and_pack(network, teacher, splits, manifest.input, recipe, out, on_step, head)


def _without(data: Labelled, others: Labelled) -> Labelled:
    known = {hash(others.subset(np.array([row])).images.tobytes()) for row in range(len(others.labels))}
    rows = [row for row in range(len(data.labels)) if hash(data.subset(np.array([row])).images.tobytes()) not in known]
    return data.subset(np.array(rows, int))


def _joined(data: Labelled, earlier: Labelled) -> Labelled:
    earlier = _without(earlier, data).with_classes(data.classes)
    if not len(earlier.labels):
        return data
    return Labelled(np.concatenate([data.images, earlier.images]), np.r_[data.labels, earlier.labels], data.classes)


def teacher_for(recipe: Recipe, framing: Framing) -> Teacher | None:
    """Fetched before the long work, so that a failed download costs none."""
    keep_freed_memory()
    wanted = recipe.teacher and framing.layout is Layout.RGB
    return pretrained_teacher(recipe.teacher or "", framing).to(training_device()) if wanted else None


def train_and_pack(
    network: StagedNetwork,
    teacher: Teacher | None,
    splits: Splits,
    spec: InputSpec,
    recipe: Recipe,
    out: Path,
    on_step: OnStep,
    head: HeadSpec | None = None,
) -> Bundle | None:
    checkpoint = Path(f"{out.absolute()}.checkpoint")
    trainer = Trainer(network, splits.kept, spec, recipe)
    trainer.run(checkpoint, on_step)
    if trainer.rank:
        return None
    bundle = pack(network, recipe.arch, spec, splits, out, teacher, recipe.hardens, head, imported=recipe.exits_only)
    checkpoint.unlink()
    return bundle
