"""Weights that were trained elsewhere: a user's checkpoint, or a pretrained backbone."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from edgetailor_models.data.preprocess import Framing
from edgetailor_models.errors import UserError
from edgetailor_models.networks.architectures import build_network, load_weights, timm_settings, weights_of
from edgetailor_models.networks.staged import StagedNetwork
from edgetailor_models.networks.teacher import TEACHER, Teacher, teacher_size

WRAPPER_KEYS = ("state_dict", "model_state_dict", "model")
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")  # from DataParallel, torch.compile and Lightning


def read_checkpoint(file: Path) -> dict[str, Tensor]:
    advice = "give a .safetensors file, or a state dict saved with torch.save"
    try:
        tensors = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
    except (OSError, SafetensorError, RuntimeError, EOFError, KeyError, IndexError, pickle.UnpicklingError) as error:
        raise UserError(f"cannot read weights from {file}; {advice}") from error
    if isinstance(tensors, Mapping):
        tensors = next((tensors[key] for key in WRAPPER_KEYS if key in tensors), tensors)
    if not isinstance(tensors, Mapping) or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise UserError(f"{file} holds more than named tensors; {advice}")
    for prefix in WRAPPER_PREFIXES:
        if all(name.startswith(prefix) for name in tensors):
            tensors = {name.removeprefix(prefix): value for name, value in tensors.items()}
    return dict(tensors)


def has_exits(tensors: Mapping[str, Tensor]) -> bool:
    return "stages.0.classifier.weight" in tensors


def load_checkpoint(network: StagedNetwork, tensors: Mapping[str, Tensor], file: Path) -> None:
    """Exits that the checkpoint lacks are left as they are."""
    current, foreign = weights_of(network), network.foreign_names
    wanted = {foreign.get(name, name): name for name in current if name in foreign or not foreign or has_exits(tensors)}
    for name, own in wanted.items():
        if name not in tensors:
            raise UserError(f"{file} has no tensor for {name}; check --arch")
        if tensors[name].shape != current[own].shape:
            raise UserError(
                f"{file} gives {name} the shape {tuple(tensors[name].shape)}, not {current[own].shape}; "
                "check --arch and --size, and that --data has one folder for each of the model's classes"
            )
        if not tensors[name].isfinite().all():
            raise UserError(f"{file} has NaN or infinite values in {name}; import an earlier checkpoint")
    if spare := [name for name, value in tensors.items() if value.is_floating_point() and name not in wanted]:
        raise UserError(f"{file} has a tensor that this network lacks, {spare[0]}; check --arch")
    load_weights(network, {own: tensors[name].detach().float().numpy() for name, own in wanted.items()})


def pretrained_network(arch: str, classes: int, framing: Framing, exits: bool, source: str) -> StagedNetwork:
    otherwise = "--pretrained a folder that holds its model.safetensors, or --pretrained none to start from scratch"
    file = _weights_file(arch, source, otherwise)
    tensors = read_checkpoint(file)
    mismatch = UserError(f"{file} does not hold the weights of {arch}; check --arch and --pretrained")
    try:
        overlay = {"state_dict": dict(tensors), "custom_load": False}
        network = build_network(arch, classes, framing, exits, pretrained=True, pretrained_cfg_overlay=overlay)
    except (RuntimeError, KeyError) as error:
        raise mismatch from error
    # timm leaves whatever a file lacks untrained, without a word.
    wanted = (
        foreign for own, foreign in network.foreign_names.items() if own.endswith("weight") and "classifier" not in own
    )
    if not tensors.keys() >= set(wanted):
        raise mismatch
    return network


def pretrained_teacher(source: str, framing: Framing) -> Teacher:
    file = _weights_file(TEACHER, source, "--teacher a folder that holds its model.safetensors, or --no-teacher")
    overlay = {"state_dict": read_checkpoint(file), "custom_load": False}
    try:
        return Teacher(TEACHER, teacher_size(framing.height), pretrained=True, pretrained_cfg_overlay=overlay)
    except (RuntimeError, KeyError) as error:
        raise UserError(f"{file} does not hold the weights of {TEACHER}; check --teacher") from error


def _weights_file(arch: str, source: str, otherwise: str) -> Path:
    """`source` is "hub", a weights file, or a folder that holds model.safetensors."""
    if source != "hub":
        return Path(source, "model.safetensors") if Path(source).is_dir() else Path(source)
    from huggingface_hub import hf_hub_download

    repository = timm_settings(arch).hf_hub_id
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise UserError(f"cannot download {repository or arch} ({type(error).__name__}); give {otherwise}") from error
