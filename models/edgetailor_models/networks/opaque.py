"""A model that came as an ONNX file. It runs as it is, and only the classifier at its end can be changed."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from edgetailor_models.bundle import StageSpec
from edgetailor_models.networks.backbones import Trunk
from edgetailor_models.networks.staged import IMAGE, Stage, StagedNetwork
from edgetailor_models.runtime.sessions import open_session


class Graph(nn.Module):
    def __init__(self, content: bytes, placeholders: dict[str, np.ndarray]) -> None:
        super().__init__()
        self._content, self._placeholders = content, placeholders

    def forward(self, images: Tensor) -> Tensor:
        """A frame at a time, since many tools fix the batch at one."""
        rows = [self._session.run(["features"], {IMAGE: image[None]})[0] for image in images.cpu().contiguous().numpy()]
        return torch.from_numpy(np.concatenate(rows)).to(images.device)

    @cached_property
    def _session(self) -> Any:
        return open_session(self._content, self._placeholders, 0)


class Opaque(StagedNetwork):
    def __init__(self, graph: bytes, weight: np.ndarray, bias: np.ndarray, macs: int) -> None:
        classifier = nn.Linear(*weight.shape[::-1])
        classifier.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
        trunk = Trunk(
            [Graph(graph, {"stages.0.classifier.weight": weight, "stages.0.classifier.bias": bias})], IMAGE, "pooled"
        )
        super().__init__([Stage([trunk], "pooled", nn.Identity(), classifier)])
        self.graph, self.spec = graph, StageSpec(macs=macs, reads=[IMAGE], writes=[])
