"""Cuts an ordinary classifier, such as any of timm's, into stages with early exits."""

from itertools import pairwise, takewhile
from typing import Any, cast

import torch
from torch import Tensor, nn

from edgetailor_models.errors import UserError
from edgetailor_models.networks.staged import IMAGE, Carry, Stage, StagedNetwork

EXIT_DEPTHS = (0.55, 0.8)  # as shares of the blocks; earlier features say too little about the class
EXIT_WIDTH = 128


class Trunk(nn.Module):
    def __init__(self, units: list[nn.Module], source: str, output: str) -> None:
        super().__init__()
        self.units = nn.Sequential(*units)
        self.source, self.output = source, output

    def forward(self, carry: Carry) -> None:
        carry[self.output] = self.units(carry[self.source])


class Remains(nn.Module):
    """What is left of a model once its blocks are taken out, run through one of its own methods."""

    def __init__(self, model: nn.Module, method: str, **options: Any) -> None:
        super().__init__()
        self.model, self._method, self._options = model, method, options

    def forward(self, features: Tensor) -> Tensor:
        return getattr(self.model, self._method)(features, **self._options)


class TokenPool(nn.Module):
    def __init__(self, class_token: bool, skipped: int = 0) -> None:
        super().__init__()
        self._class_token, self._skipped = class_token, skipped

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0] if self._class_token else tokens[:, self._skipped :].mean(1)


class Backbone(StagedNetwork):
    @torch.no_grad()
    def __init__(self, model: Any, example: Tensor, exits: bool) -> None:
        names = {id(tensor): name for name, tensor in model.state_dict(keep_vars=True).items()}
        refusal = UserError(f"{type(model).__name__} can't be cut into stages; choose another --arch")
        expected, classifier = model.eval()(example), model.get_classifier()
        if not isinstance(classifier, nn.Linear):
            raise refusal
        model.set_submodule(next(name for name, part in model.named_modules() if part is classifier), nn.Identity())
        units, head = _cut_transformer(model) if hasattr(model, "cls_token") else _cut_convolutional(model)

        blocks = [index + 1 for index, unit in enumerate(units) if unit._modules and unit.state_dict()]
        cuts = sorted({blocks[int(depth * (len(blocks) - 1))] for depth in EXIT_DEPTHS} - {len(units)}) if exits else []
        stages, source, features = [], IMAGE, example
        for start, end in pairwise([0, *cuts, len(units)]):
            trunk = Trunk(units[start:end], source, source := f"trunk{end}")
            features = trunk.units(features)
            parts = (head, classifier) if end == len(units) else _new_exit(features, classifier.out_features)
            stages.append(Stage([trunk], source, *parts))
        super().__init__(stages)
        if not torch.allclose(self.eval()(example)[-1].logits, expected, atol=1e-4):
            raise refusal
        own = self.state_dict(keep_vars=True).items()
        self.foreign_names = {name: names[id(tensor)] for name, tensor in own if id(tensor) in names}

    def attached_exits(self) -> list[Stage]:
        return cast(list[Stage], list(self.stages)[:-1])


def _take(model: nn.Module, name: str) -> nn.Module:
    part = model.get_submodule(name)
    model.set_submodule(name, nn.Identity())
    return part


def _cut_convolutional(model: nn.Module) -> tuple[list[nn.Module], nn.Module]:
    """timm declares a model's parts in the order that they run."""
    names = takewhile(lambda name: name not in ("global_pool", "head"), list(model._modules))
    units = [unit for name in names for unit in _flatten(_take(model, name))]
    return units, Remains(model, "forward_head", pre_logits=True)


def _flatten(part: nn.Module) -> list[nn.Module]:
    is_list = isinstance(part, nn.Sequential) or type(part).__name__ == "RegStage"
    return [unit for child in part.children() for unit in _flatten(child)] if is_list else [part]


def _cut_transformer(model: Any) -> tuple[list[nn.Module], nn.Module]:
    blocks, norm, last_norm = (_take(model, name) for name in ("blocks", "norm", "fc_norm"))
    pool = TokenPool(model.global_pool == "token", model.num_prefix_tokens)
    return [Remains(model, "forward_features"), *blocks.children()], nn.Sequential(norm, pool, last_norm)


def _new_exit(features: Tensor, classes: int) -> tuple[nn.Module, nn.Linear]:
    if features.ndim == 3:
        width = features.shape[2]
        head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, EXIT_WIDTH), nn.ReLU(), TokenPool(False))
    else:
        head = nn.Sequential(
            nn.Conv2d(features.shape[1], EXIT_WIDTH, 1, bias=False), nn.BatchNorm2d(EXIT_WIDTH), nn.ReLU()
        )
    return head, nn.Linear(EXIT_WIDTH, classes)
