"""MAFDNet: subnets from coarse to fine, each fusing the features of the one before."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgetailor_models.networks.losses import content_loss, fusion_loss
from edgetailor_models.networks.presets import MafdnetConfig
from edgetailor_models.networks.staged import IMAGE, Carry, Stage, StagedNetwork


def conv_unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def bottleneck_conv(inputs: int, outputs: int, factor: int, stride: int = 1) -> nn.Sequential:
    if not factor:
        return conv_unit(inputs, outputs, 3, stride)
    inner = min(inputs, factor * outputs)
    return nn.Sequential(conv_unit(inputs, inner, 1), conv_unit(inner, outputs, 3, stride))


def shrink_to(features: Tensor, like: Tensor) -> Tensor:
    factor = int(features.shape[-1]) // int(like.shape[-1])
    return features if factor == 1 else F.avg_pool2d(features, factor)


def channel_mean(features: Tensor) -> Tensor:
    # Reducing the last axis keeps the gradient channels-last; mixed layouts halve the training speed.
    return features.permute(0, 2, 3, 1).sum(-1).unsqueeze(1).float() / features.shape[1]


def output_name(subnet: int, block: int) -> str:
    """Block 0 is the stem."""
    return f"subnet{subnet}_output{block}"


def state_name(subnet: int, block: int, layer: int) -> str:
    """The dense state that enters a layer. The same layer of the next subnet fuses it."""
    return f"subnet{subnet}_block{block}_state{layer}"


class Stem(nn.Module):
    """Makes each subnet's base features, finest first."""

    def __init__(self, config: MafdnetConfig, channels: int) -> None:
        super().__init__()
        self.lead_in = nn.Sequential()
        for width, stride in config.lead_in:
            self.lead_in.append(conv_unit(channels, width, 4 * stride - 1, stride))
            channels = width
        widths = [subnet.base_channels for subnet in reversed(config.subnets)]
        strided = [conv_unit(inputs, outputs, 3, stride=2) for inputs, outputs in pairwise(widths)]
        self.scales = nn.ModuleList([conv_unit(channels, widths[0], 3, 2 if config.lead_in else 1), *strided])

    def forward(self, carry: Carry) -> None:
        features = self.lead_in(carry[IMAGE])
        for depth, scale in enumerate(self.scales, 1):
            features = carry[output_name(len(self.scales) - depth, 0)] = scale(features)


class Layer(nn.Module):
    """Appends new channels to its input. With `lateral` it is a fusion layer, which may also downsample."""

    def __init__(self, own: nn.Module, lateral: nn.Module | None, coarse: str) -> None:
        super().__init__()
        self.own = own
        self.lateral = lateral
        self.coarse = coarse

    def forward(self, state: Tensor, carry: Carry) -> Tensor:
        grown = self.own(state)
        parts = [shrink_to(state, grown), grown]
        if self.lateral is not None:
            fused = self.lateral(carry[self.coarse])
            same_size = fused.shape[-1] == grown.shape[-1]
            parts.append(fused if same_size else F.interpolate(fused, scale_factor=2, mode="bilinear"))
        return torch.cat(parts, 1)


class Block(nn.Module):
    """Dense or fusion layers, then a 1x1 bottleneck over their output and the skips from earlier blocks.

    `widths` holds the channel count of every named tensor built so far; the block adds its own.
    """

    def __init__(self, config: MafdnetConfig, subnet: int, number: int, widths: dict[str, int]) -> None:
        super().__init__()
        self.source, self.output = output_name(subnet, number - 1), output_name(subnet, number)
        self.skips = [output_name(subnet, earlier) for earlier in range(number - 1) if config.skips]
        layers = config.layers + config.layer_growth * (number - 1)
        self.states = [state_name(subnet, number, layer) for layer in range(layers)]
        self.fuses = config.fused_share > 0 and state_name(subnet - 1, number, 0) in widths

        own, coarser = config.subnets[subnet], config.subnets[subnet - 1]
        downsamples = any(number == earlier.blocks for earlier in config.subnets[:subnet])
        # Rounded up: a one-channel tensor has no definite layout, and would push the state out of channels-last.
        fused = math.ceil(own.growth * config.fused_share) if self.fuses else 0
        width = widths[self.source]
        self.layers = nn.ModuleList()
        for layer, state in enumerate(self.states):
            stride = 2 if downsamples and layer == layers - 1 else 1
            coarse = state_name(subnet - 1, number, layer)
            lateral = bottleneck_conv(widths[coarse], fused, coarser.bottleneck_factor) if fused else None
            grow = bottleneck_conv(width, own.growth - fused, own.bottleneck_factor, stride)
            self.layers.append(Layer(grow, lateral, coarse))
            widths[state] = width
            width += own.growth

        # After every second block the bottleneck is also the transition, and halves the channels.
        widths[self.output] = width if number % 2 else width // 2
        joined = width + sum(widths[skip] for skip in self.skips)
        self.bottleneck = conv_unit(joined, widths[self.output], 1) if self.skips or not number % 2 else None

    def forward(self, carry: Carry) -> None:
        state = carry[self.source]
        for name, layer in zip(self.states, self.layers, strict=True):
            carry[name] = state
            state = layer(state, carry)
        if self.bottleneck is not None:
            state = self.bottleneck(torch.cat([state, *(shrink_to(carry[skip], state) for skip in self.skips)], 1))
        carry[self.output] = state

    def fusion_loss(self, carry: Carry) -> Tensor:
        """Compares channel means, since the two sides differ in width."""
        after = channel_mean(carry[self.output])
        return fusion_loss(shrink_to(channel_mean(carry[self.source].detach()), after), after)


class Mafdnet(StagedNetwork):
    def __init__(self, config: MafdnetConfig, classes: int, input_channels: int) -> None:
        widths = {output_name(index, 0): subnet.base_channels for index, subnet in enumerate(config.subnets)}
        channels = config.head_channels
        stages: list[Stage] = []
        pending: list[nn.Module] = [Stem(config, input_channels)]
        for index, subnet in enumerate(config.subnets):
            for number in range(1, subnet.blocks + 1):
                pending.append(block := Block(config, index, number, widths))
                if number > subnet.blocks - subnet.exits:
                    sizes = pairwise([widths[block.output]] + [channels] * config.head_layers)
                    head = nn.Sequential(*(conv_unit(*size, 3, stride=2) for size in sizes))
                    stages.append(Stage(pending, block.output, head, nn.Linear(channels, classes)))
                    pending = []
        super().__init__(stages)
        self.decoders = nn.ModuleList(nn.Conv2d(subnet.base_channels, input_channels, 1) for subnet in config.subnets)

    def auxiliary_loss(self, carry: Carry, fusion: bool = True, content: bool = True) -> Tensor:
        """The fusion and content terms of eq. 9."""
        terms = [block.fusion_loss(carry) for block in self.modules() if fusion and getattr(block, "fuses", False)]  # type: ignore[operator]
        if content:
            rebuilt = [decoder(carry[output_name(index, 0)]) for index, decoder in enumerate(self.decoders)]
            terms.append(content_loss(rebuilt, carry[IMAGE]))
        return sum(terms, super().auxiliary_loss(carry))
