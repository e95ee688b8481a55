"""Networks by name, and their weights to and from plain arrays."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch

from edgetailor_models.bundle import ONNX_ARCH, Bundle, HeadSpec, Weights, classifier_names, graph_name
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.errors import UserError
from edgetailor_models.networks.backbones import Backbone
from edgetailor_models.networks.mafdnet import Mafdnet
from edgetailor_models.networks.opaque import Opaque
from edgetailor_models.networks.presets import PRESETS
from edgetailor_models.networks.pyramid import Pyramid
from edgetailor_models.networks.resnet import SmallResNet
from edgetailor_models.networks.staged import StagedNetwork
from edgetailor_models.networks.vision import PREFIX, Whole, torchvision_model

SMALL_RESNETS: dict[str, dict[str, Any]] = {
    "resnet20": {"kernel": (3, 3), "blocks": 3},
    "series": {"kernel": (1, 7), "blocks": 2},
}
PHOTO_ARCH = "mafdnet-photo"
SHORT_NAMES = {
    PHOTO_ARCH: "mobilenetv4_conv_small.e2400_r224_in1k",
    "mobilenetv3": "mobilenetv3_large_100.ra_in1k",
    "regnet": "regnety_002.pycls_in1k",
    "efficientnet": "efficientnet_b0.ra_in1k",
    "vit": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}


def is_from_scratch(arch: str) -> bool:
    return arch in PRESETS or arch in SMALL_RESNETS


def is_timm(arch: str) -> bool:
    """Raises UserError if `arch` names nothing."""
    if is_from_scratch(arch) or arch == ONNX_ARCH or arch.startswith(PREFIX):
        return False
    import timm  # it takes seconds to load

    if not timm.is_model(SHORT_NAMES.get(arch, arch)):
        known = ", ".join([*PRESETS, *SMALL_RESNETS, *SHORT_NAMES])
        raise UserError(f"there is no architecture {arch!r}; choose from {known}, or any model name in timm")
    return True


def timm_settings(arch: str) -> Any:
    import timm

    try:
        return timm.get_pretrained_cfg(SHORT_NAMES.get(arch, arch))
    except RuntimeError as error:
        raise UserError(f"{error} Check --arch.") from error


def usual_size(arch: str) -> int:
    if arch == PHOTO_ARCH:
        return 160
    return (
        timm_settings(arch).input_size[-1]
        if is_timm(arch)
        else 32
        if is_from_scratch(arch) and "imagenet" not in arch
        else 224
    )


def build_network(
    arch: str, classes: int, framing: Framing, exits: bool = True, head: HeadSpec | None = None, **timm_options: Any
) -> StagedNetwork:
    """MAFDNet always has its exits."""
    height, width, channels = framing.shape
    example = torch.rand(1, channels, height, width, generator=torch.Generator().manual_seed(0))
    network: StagedNetwork
    if arch in PRESETS:
        if height != width or width % PRESETS[arch].stride:
            raise UserError(f"{arch} takes square images whose --size is a multiple of {PRESETS[arch].stride}")
        network = Mafdnet(PRESETS[arch], classes, channels)
    elif arch.startswith(PREFIX):
        network = Whole(torchvision_model(arch, classes, width, head), classes)
    elif arch == PHOTO_ARCH:
        coarse = _plain_model(arch, classes, framing, timm_options)
        network = Pyramid(coarse, deepcopy(coarse), (height, width), classes)
    else:
        model = _plain_model(arch, classes, framing, timm_options)
        try:
            network = Backbone(model, example, exits)
        except (RuntimeError, AssertionError, AttributeError) as error:
            raise UserError(f"{arch} can't run on {width}x{height} input; choose another --arch or --size") from error
    return network.to(memory_format=torch.channels_last).eval()


def _plain_model(arch: str, classes: int, framing: Framing, timm_options: dict[str, Any]) -> torch.nn.Module:
    height, width, channels = framing.shape
    if not is_timm(arch):
        return SmallResNet(classes, channels, **SMALL_RESNETS[arch])
    import timm

    sized: dict[str, Any] = {"img_size": (height, width)} if timm_settings(arch).fixed_input_size else {}
    name = SHORT_NAMES.get(arch, arch)
    return timm.create_model(name, num_classes=classes, in_chans=channels, **sized, **timm_options)


def network_of(bundle: Bundle) -> StagedNetwork:
    manifest = bundle.manifest
    if manifest.is_opaque:
        weight, bias = (bundle.weights[name] for name in classifier_names(0))
        return Opaque(bundle.read(graph_name(0)), weight, bias, manifest.full_macs).requires_grad_(False)
    network = build_network(
        manifest.arch, len(manifest.classes), manifest.input, len(manifest.stages) > 1, manifest.head
    )
    load_weights(network.requires_grad_(False), bundle.weights)
    return network


def weights_of(network: StagedNetwork) -> Weights:
    state = network.state_dict().items()
    return {name: np.array(value.cpu().numpy(), order="C") for name, value in state if value.is_floating_point()}


def load_weights(network: StagedNetwork, weights: Weights) -> None:
    state = network.state_dict()
    for name in weights.keys() & state.keys():  # a version may also hold its exits' statistics
        state[name].copy_(torch.from_numpy(weights[name]))
