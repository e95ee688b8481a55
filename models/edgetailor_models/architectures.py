"""Networks by name, and their weights to and from plain arrays."""

import pickle
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from edgetailor_models import mafdnet
from edgetailor_models.bundle import Bundle, Weights
from edgetailor_models.errors import UserError
from edgetailor_models.resnet import ResNet20
from edgetailor_models.staged import StagedNetwork

INPUT_SIZE = 32

ARCHITECTURES: dict[str, Callable[[int], StagedNetwork]] = {
    "mafdnet": partial(mafdnet.Mafdnet, mafdnet.CIFAR),
    "mafdnet-tiny": partial(mafdnet.Mafdnet, mafdnet.TINY),
    "resnet20": ResNet20,
}


def check_architecture(arch: str) -> None:
    if arch not in ARCHITECTURES:
        raise UserError(f"there is no architecture {arch!r}; choose from {', '.join(ARCHITECTURES)}")


def build_network(arch: str, classes: int) -> StagedNetwork:
    check_architecture(arch)
    return ARCHITECTURES[arch](classes).to(memory_format=torch.channels_last).eval()


def network_of(bundle: Bundle) -> StagedNetwork:
    network = build_network(bundle.manifest.arch, len(bundle.manifest.classes)).requires_grad_(False)
    load_weights(network, bundle.weights)
    return network


def weights_of(network: StagedNetwork) -> Weights:
    state = network.state_dict()
    return {name: np.array(value.numpy(), order="C") for name, value in state.items() if value.is_floating_point()}


def load_weights(network: StagedNetwork, weights: Weights) -> None:
    state = network.state_dict()
    for name, value in weights.items():
        state[name].copy_(torch.from_numpy(value))


def load_checkpoint(network: StagedNetwork, file: Path) -> None:
    """Fill the network from a user's safetensors file or PyTorch state dict."""
    given = {network.own_name(name): value for name, value in _read_tensors(file).items()}
    expected = weights_of(network)
    for name, value in expected.items():
        if name not in given:
            raise UserError(f"{file} has no tensor for {name}; check --arch")
        if given[name].shape != value.shape:
            raise UserError(
                f"{file} gives {name} the shape {tuple(given[name].shape)}, not {value.shape}; "
                "check --arch, and that --data has one folder for each of the model's classes"
            )
        if not given[name].isfinite().all():
            raise UserError(f"{file} has NaN or infinite values in {name}; import an earlier checkpoint")
    if spare := [name for name, value in given.items() if value.is_floating_point() and name not in expected]:
        raise UserError(f"{file} has a tensor that this network lacks, {spare[0]}; check --arch")
    load_weights(network, {name: given[name].detach().float().numpy() for name in expected})


def _read_tensors(file: Path) -> Mapping[str, Tensor]:
    advice = "give a .safetensors file, or a state dict saved with torch.save"
    try:
        tensors = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
    except (OSError, SafetensorError, RuntimeError, EOFError, KeyError, IndexError, pickle.UnpicklingError) as error:
        raise UserError(f"cannot read weights from {file}; {advice}") from error
    if not isinstance(tensors, Mapping) or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise UserError(f"{file} holds more than named tensors; {advice}")
    return tensors
