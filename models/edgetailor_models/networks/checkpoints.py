"""A user's checkpoint, seen through whatever a training framework wrapped it in."""

import re
from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor

from edgetailor_models.errors import UserError
from edgetailor_models.networks.architectures import load_weights, weights_of
from edgetailor_models.networks.staged import StagedNetwork
from edgetailor_models.networks.unpickling import load_tensors

# timm itself loads the averaged weights where there are any.
WRAPPER_KEYS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model_state", "model", "net")
PARALLEL_PREFIX = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # from DataParallel and torch.compile
TRAINING_ONLY = re.compile(r"aux\d\.|AuxLogits\.|n_averaged")

Tensors = dict[str, Tensor]


def read_checkpoint(file: Path) -> Tensors:
    advice = "give a .safetensors or .onnx file, or a state dict saved with torch.save"
    try:
        content = load_file(file) if file.suffix == ".safetensors" else load_tensors(file)
    except Exception as error:  # unpickling can fail in any way
        raise UserError(f"cannot read weights from {file}; {advice}") from error
    if not (tensors := _tensors_in(content)):
        raise UserError(f"{file} holds no named tensors, and a whole pickled model is code; {advice}")
    names = {name: PARALLEL_PREFIX.sub("", name) for name in tensors}
    return {names[name]: value.detach() for name, value in tensors.items() if not TRAINING_ONLY.match(names[name])}


def without_prefix(tensors: Tensors, first_name: str) -> Tensors:
    """Those of the model itself, which Lightning saves under whatever name its owner gave it."""
    prefixes = [name.removesuffix(first_name) for name in tensors if f".{name}".endswith(f".{first_name}")]
    prefix = min(prefixes, key=lambda each: (each.count("."), "ema" in each), default="")
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def has_exits(tensors: Tensors) -> bool:
    return "stages.0.classifier.weight" in tensors


def load_checkpoint(network: StagedNetwork, tensors: Tensors, file: Path) -> None:
    """Exits that the checkpoint lacks are left as they are."""
    current, foreign = weights_of(network), network.foreign_names
    wanted = {foreign.get(name, name): name for name in current if name in foreign or not foreign or has_exits(tensors)}
    tensors = without_prefix(tensors, next(iter(wanted)))
    for name, own in wanted.items():
        if name not in tensors:
            raise UserError(f"{file} has no tensor for {name}; check --arch")
        if tensors[name].shape != current[own].shape:
            raise UserError(
                f"{file} gives {name} the shape {tuple(tensors[name].shape)}, not {current[own].shape}; "
                "check --arch and --size, and that there is one folder for each of the model's classes"
            )
        if not tensors[name].isfinite().all():
            raise UserError(f"{file} has NaN or infinite values in {name}; import an earlier checkpoint")
    if spare := [name for name, value in tensors.items() if value.is_floating_point() and name not in wanted]:
        raise UserError(f"{file} has a tensor that this network lacks, {spare[0]}; check --arch")
    load_weights(network, {own: tensors[name].float().numpy() for name, own in wanted.items()})


def _tensors_in(content: object, depth: int = 3) -> Tensors:
    if not isinstance(content, Mapping) or not depth:
        return {}
    own = {name: value for name, value in content.items() if isinstance(name, str) and isinstance(value, Tensor)}
    inner = {key: _tensors_in(value, depth - 1) for key, value in content.items() if "optim" not in str(key)}
    return next((inner[key] for key in WRAPPER_KEYS if inner.get(key)), None) or max([own, *inner.values()], key=len)
