"""torchvision's classifiers, with their own heads or with the stack of linear layers that people put in their place."""

import os
import re
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from edgetailor_models.bundle import HeadSpec
from edgetailor_models.errors import UserError
from edgetailor_models.networks.backbones import Trunk
from edgetailor_models.networks.staged import IMAGE, Stage, StagedNetwork

PREFIX = "torchvision:"
WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")
HEAD_NAME = re.compile(r"(fc|classifier|heads?)\.")


class Whole(StagedNetwork):
    """One stage, whose features are what the model's last linear layer reads; or its logits, if it has none."""

    def __init__(self, model: nn.Module, classes: int) -> None:
        names = {id(tensor): name for name, tensor in model.state_dict(keep_vars=True).items()}
        linear = [(name, part) for name, part in model.named_modules() if isinstance(part, nn.Linear)]
        if linear:
            model.set_submodule(linear[-1][0], nn.Identity())
        classifier = linear[-1][1] if linear else passing_classifier(classes)
        if classifier.bias is None:
            classifier.bias = nn.Parameter(torch.zeros(classes))
        super().__init__([Stage([Trunk([model], IMAGE, "pooled")], "pooled", nn.Identity(), classifier)])
        own = self.state_dict(keep_vars=True).items()
        self.foreign_names = {name: names[id(tensor)] for name, tensor in own if id(tensor) in names}


def passing_classifier(classes: int) -> nn.Linear:
    classifier = nn.Linear(classes, classes)
    classifier.load_state_dict({"weight": torch.eye(classes), "bias": torch.zeros(classes)})
    return classifier


def is_torchvision(name: str) -> bool:
    from torchvision import models

    return name.removeprefix(PREFIX) in models.list_models(models)


def torchvision_model(name: str, classes: int, side: int, head: HeadSpec | None = None) -> nn.Module:
    from torchvision import models

    name = name.removeprefix(PREFIX)
    options: dict[str, Any] = {"image_size": side} if name.startswith("vit_") else {}
    options |= {"aux_logits": False, "init_weights": False} if name in WITH_AUXILIARY_HEADS else {}
    model = models.get_model(name, num_classes=classes, **options)
    if head:
        layers: list[nn.Module] = []
        for index, (inputs, outputs) in enumerate(pairwise(head.widths)):
            layers += [nn.BatchNorm1d(inputs)] * (index in head.normalised) + [nn.ReLU()] * (index > 0)
            layers.append(nn.Linear(inputs, outputs))
        model.set_submodule(head.path, nn.Sequential(*layers))
    return model


def find_head(model: nn.Module, tensors: dict[str, Tensor]) -> tuple[HeadSpec | None, dict[str, Tensor]]:
    """What replaced part of the model's head, if anything did, and the tensors under the names that it is built with.

    A checkpoint doesn't say what lay between its layers. Dropout does nothing when serving, and ReLU is the usual rest.
    """
    native = {name: value.shape for name, value in model.state_dict().items() if HEAD_NAME.match(name)}
    given = {name: value.shape for name, value in tensors.items() if HEAD_NAME.match(name)}
    if native == given or not given:
        return None, tensors
    differing = [name.split(".")[:-1] for name, _ in set(native.items()) ^ set(given.items())]
    path = ".".join(os.path.commonprefix(differing))  # noqa: RUF071
    layers = list(dict.fromkeys(name.rpartition(".")[0] for name in given if name.startswith(f"{path}.")))
    if all(part.isdigit() for layer in layers for part in layer.removeprefix(path).split(".")[1:]):
        layers.sort(key=lambda layer: [int(part) for part in layer.removeprefix(path).split(".")[1:]])
    widths, normalised, renamed = (
        list[int](),
        list[int](),
        {n: v for n, v in tensors.items() if not n.startswith(f"{path}.")},
    )
    position = 0
    for layer in layers:
        weight = tensors.get(f"{layer}.weight", torch.zeros(()))
        if f"{layer}.running_mean" in tensors:
            normalised.append(max(0, len(widths) - 1))
        elif weight.ndim == 2:
            position += bool(widths)
            widths = [*(widths or [weight.shape[1]]), len(weight)]
            renamed[f"{path}.{position}.bias"] = torch.zeros(len(weight))
        else:
            raise UserError(
                f"{layer} is neither a linear layer nor a batch norm; export the model to ONNX, and import that"
            )
        own = {name.removeprefix(layer): value for name, value in tensors.items() if name.rpartition(".")[0] == layer}
        renamed |= {f"{path}.{position}{name}": value for name, value in own.items()}
        position += 1
    return (HeadSpec(path=path, widths=widths, normalised=normalised), renamed) if path and widths else (None, tensors)
