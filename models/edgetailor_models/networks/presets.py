"""MAFDNet's sizes."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Subnet:
    blocks: int
    base_channels: int
    growth: int
    bottleneck_factor: int  # with 0, a layer is one convolution
    exits: int = 2  # on the last blocks


@dataclass(frozen=True)
class MafdnetConfig:
    subnets: tuple[Subnet, ...]  # coarsest first; each works at twice the resolution of the one before
    layers: int
    head_channels: int
    layer_growth: int = 0  # how many more layers each block has than the one before
    head_layers: int = 2
    lead_in: tuple[tuple[int, int], ...] = ()  # channels and stride of each convolution before the finest subnet's
    fused_share: float = 0.25
    skips: bool = True

    @property
    def stride(self) -> int:
        halvings = len(self.subnets) - 1 + bool(self.lead_in) + sum(stride == 2 for _, stride in self.lead_in)
        return 2**halvings


CIFAR = MafdnetConfig((Subnet(2, 64, 24, 4), Subnet(4, 32, 12, 2), Subnet(6, 16, 6, 1)), layers=4, head_channels=128)
IMAGENET = MafdnetConfig(
    (Subnet(2, 128, 64, 4), Subnet(4, 64, 32, 2), Subnet(6, 64, 32, 2), Subnet(8, 32, 16, 1)),
    layers=8,
    head_channels=384,
    lead_in=((32, 2),),
)

PRESETS = {
    "mafdnet": CIFAR,
    "mafdnet-growing": replace(CIFAR, layers=2, layer_growth=2),
    "mafdnet-bf": replace(CIFAR, fused_share=0),
    "mafdnet-nf": replace(CIFAR, skips=False),
    "mafdnet-imagenet": IMAGENET,
    "mafdnet-imagenet-growing": replace(IMAGENET, layers=2, layer_growth=2),
    "mafdnet-imagenet-bf": replace(IMAGENET, fused_share=0),
    "mafdnet-imagenet-nf": replace(IMAGENET, skips=False),
    # For one frame at a time, a convolution's fixed cost counts for more than its size. So: few, and wide.
    "mafdnet-fast": MafdnetConfig(
        (Subnet(2, 64, 48, 0), Subnet(2, 32, 32, 0, exits=1)),
        layers=2,
        head_channels=96,
        head_layers=1,
        lead_in=((16, 1),),
    ),
    "mafdnet-tiny": MafdnetConfig((Subnet(1, 32, 16, 2), Subnet(2, 16, 8, 2)), layers=2, head_channels=32),
}
