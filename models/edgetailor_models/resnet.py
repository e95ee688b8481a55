"""The EdgeTailor paper's ResNet-20, as a network of one stage."""

from collections import OrderedDict

from torch import Tensor, nn

from edgetailor_models.staged import IMAGE, Stage, StagedNetwork


class Residual(nn.Module):
    """Its parts are named as in torchvision's BasicBlock, whose checkpoints it loads."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride != 1:
            self.downsample.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, features: Tensor) -> Tensor:
        branch = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu()))
        return (branch + self.downsample(features)).relu()


class ResNet20(StagedNetwork):
    def __init__(self, classes: int) -> None:
        body: OrderedDict[str, nn.Module] = OrderedDict(
            conv1=nn.Conv2d(3, 16, 3, 1, 1, bias=False), bn1=nn.BatchNorm2d(16), relu=nn.ReLU()
        )
        for number, (inputs, width) in enumerate([(16, 16), (16, 32), (32, 64)], 1):
            first = Residual(inputs, width, width // inputs)
            body[f"layer{number}"] = nn.Sequential(first, Residual(width, width, 1), Residual(width, width, 1))
        super().__init__([Stage([], IMAGE, nn.Sequential(body), nn.Linear(64, classes))])

    def own_name(self, checkpoint_name: str) -> str:
        if checkpoint_name.startswith("stages."):
            return checkpoint_name
        if checkpoint_name.startswith("fc."):
            return f"stages.0.classifier.{checkpoint_name.removeprefix('fc.')}"
        return f"stages.0.head.{checkpoint_name}"
