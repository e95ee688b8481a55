"""Small residual networks that timm lacks, with the parts that `Backbone` needs of a timm model."""

from torch import Tensor, nn

Pair = tuple[int, int]


def _convolution(inputs: int, outputs: int, kernel: Pair, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, (kernel[0] // 2, kernel[1] // 2), bias=False)


class Residual(nn.Module):
    """Its parts are named as in torchvision's BasicBlock, whose checkpoints it loads."""

    def __init__(self, inputs: int, outputs: int, kernel: Pair, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = _convolution(inputs, outputs, kernel, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = _convolution(outputs, outputs, kernel)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride != 1:
            self.downsample.extend([_convolution(inputs, outputs, (1, 1), stride), nn.BatchNorm2d(outputs)])

    def forward(self, features: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu()))
        return (branch + self.downsample(features)).relu()


class SmallResNet(nn.Module):
    def __init__(self, classes: int, channels: int, kernel: Pair, blocks: int) -> None:
        super().__init__()
        self.conv1, self.bn1, self.relu = _convolution(channels, 16, kernel), nn.BatchNorm2d(16), nn.ReLU()
        for number, (inputs, width) in enumerate([(16, 16), (16, 32), (32, 64)], 1):
            first = Residual(inputs, width, kernel, width // inputs)
            rest = (Residual(width, width, kernel) for _ in range(blocks - 1))
            self.add_module(f"layer{number}", nn.Sequential(first, *rest))
        self.global_pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.fc: nn.Module = nn.Linear(64, classes)

    def forward(self, images: Tensor) -> Tensor:
        return nn.Sequential(*self.children())(images)

    def forward_head(self, features: Tensor, pre_logits: bool) -> Tensor:
        return self.global_pool(features)

    def get_classifier(self) -> nn.Module:
        return self.fc
