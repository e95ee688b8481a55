"""Makes a bundle of a model that was trained elsewhere."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from edgetailor_client.pictures import natural_key
from edgetailor_models.bundle import ONNX_ARCH, Bundle, HeadSpec
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import InputSpec
from edgetailor_models.data.splits import Splits
from edgetailor_models.errors import UserError
from edgetailor_models.export.foreign import OnnxFile
from edgetailor_models.export.packing import pack
from edgetailor_models.networks.architectures import build_network, is_from_scratch, is_timm
from edgetailor_models.networks.checkpoints import Tensors, has_exits, load_checkpoint, read_checkpoint, without_prefix
from edgetailor_models.networks.evaluation import run_all_exits
from edgetailor_models.networks.staged import StagedNetwork
from edgetailor_models.networks.vision import PREFIX, find_head, is_torchvision, torchvision_model
from edgetailor_models.training.building import teacher_for, train_and_pack
from edgetailor_models.training.loop import OnStep
from edgetailor_models.training.recipe import Recipe

CHECKED_IMAGES = 400
LEAST_SKILL = 0.25  # of the way from guessing to perfect, on the images that it was trained on
BETTER_ORDER = 0.5  # the share of its errors that another order of the classes would mend
FEWEST_MENDED = 4


class Imported(NamedTuple):
    network: StagedNetwork
    arch: str
    head: HeadSpec | None = None
    needs_exits: bool = False  # it has been given some, which are still untrained


def libraries_with(arch: str) -> list[str]:
    """The name as timm has it, then as torchvision does, since the two share names for different networks."""
    if is_from_scratch(arch) or arch == ONNX_ARCH:
        return [arch]
    if not is_torchvision(arch):
        if arch.startswith(PREFIX) or not is_timm(arch):
            raise UserError(f"torchvision has no classifier {arch.removeprefix(PREFIX)!r}; check --arch")
        return [arch]
    import timm

    return [arch] * timm.is_model(arch) + [PREFIX + arch.removeprefix(PREFIX)]


def load_model(file: Path, arch: str, spec: InputSpec, classes: int, exits: bool) -> Imported:
    if arch == ONNX_ARCH:
        return Imported(OnnxFile(file).network(spec, classes), arch)
    tensors, refusals = read_checkpoint(file), []
    for name in libraries_with(arch):
        try:
            return _load_as(name, tensors, file, spec, classes, exits)
        except UserError as error:
            refusals.append(error)
    raise max(refusals, key=lambda error: "the shape" in str(error))  # that one got further


def import_bundle(
    model: Imported,
    splits: Splits,
    spec: InputSpec,
    recipe: Recipe,
    out: Path,
    on_step: OnStep,
    is_ordered: bool = True,
) -> Bundle | None:
    """Unless the classes are known to be in order, they may be in that of either library."""
    order = _order_that_fits(model.network, spec, splits.kept, is_ordered)
    splits = Splits(*(each.with_classes(order) for each in splits))
    teacher = teacher_for(recipe, spec)
    if not model.needs_exits:
        return pack(model.network, model.arch, spec, splits, out, teacher, head=model.head, imported=True)
    attaching = replace(recipe, arch=model.arch, pretrained="imported", exits_only=True, distillation=True)
    return train_and_pack(model.network, teacher, splits, spec, attaching, out, on_step)


def _load_as(arch: str, tensors: Tensors, file: Path, spec: InputSpec, classes: int, exits: bool) -> Imported:
    head = None
    torch.manual_seed(0)
    if arch.startswith(PREFIX):
        if exits:
            raise UserError("early exits can't be attached to torchvision's models; leave --exits out")
        plain = torchvision_model(arch, classes, spec.width)
        head, tensors = find_head(plain, without_prefix(tensors, next(iter(plain.state_dict()))))
        if head and head.widths[-1] != classes:
            raise UserError(f"{file} gives the shape of {head.widths[-1]} classes, and there are {classes} here")
    network = build_network(arch, classes, spec, exits or has_exits(tensors), head)
    load_checkpoint(network, tensors, file)
    return Imported(network, arch, head, exits and not has_exits(tensors))


def _order_that_fits(network: StagedNetwork, spec: InputSpec, data: Labelled, is_ordered: bool) -> list[str]:
    sample, count = data.balanced_sample(max(CHECKED_IMAGES, 4 * len(data.classes))), len(data.classes)
    try:
        answers = run_all_exits(network, spec, sample).predictions[-1]
    except RuntimeError as error:
        raise UserError(f"the model can't run on {spec.width}x{spec.height} input; check --size") from error
    confusion = np.bincount(answers * count + sample.labels, minlength=count**2).reshape(count, count)

    def right(order: list[str]) -> int:
        return int(confusion[np.arange(count), [data.classes.index(name) for name in order]].sum())

    order = data.classes if is_ordered else max(_usual_orders(data.classes), key=right)
    best = [data.classes[index] for index in linear_sum_assignment(confusion, maximize=True)[1]]
    share, mended = right(order) / len(answers), right(best) - right(order)
    if mended >= max(FEWEST_MENDED, BETTER_ORDER * (len(answers) - right(order))):
        raise UserError(
            f"it scores {share:.0%} on its own data, and {right(best) / len(answers):.0%} with its classes in another "
            f"order; if that is how it was trained, give --classes {','.join(best)}"
        )
    if share < 1 / count + LEAST_SKILL * (1 - 1 / count):
        raise UserError(
            f"it scores {share:.0%} on its own data, which is near chance; check --mean, --std and --size, that it "
            "takes RGB, the order of --classes, and that these are the trained weights"
        )
    return order


def _usual_orders(classes: list[str]) -> Iterator[list[str]]:
    yield sorted(classes)  # torchvision's and Keras's
    yield sorted(classes, key=natural_key)  # timm's
