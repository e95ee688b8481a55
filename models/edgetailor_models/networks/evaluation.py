"""Runs a network offline, to every exit."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import InputSpec
from edgetailor_models.networks.staged import StagedNetwork, to_tensor

BATCH = 50
BATCH_BYTES = 2**20


@dataclass(frozen=True)
class Outputs:
    logits: np.ndarray  # (exits, frames, classes)
    features: list[np.ndarray]  # (frames, width) for each exit

    @property
    def confidence(self) -> np.ndarray:
        return torch.from_numpy(self.logits).softmax(-1).amax(-1).numpy()

    @property
    def predictions(self) -> np.ndarray:
        return self.logits.argmax(-1)


@torch.no_grad()
def run_all_exits(network: StagedNetwork, spec: InputSpec, data: Labelled) -> Outputs:
    count = len(data.labels)
    parts = np.array_split(np.arange(count), math.ceil(count / min(BATCH, max(1, BATCH_BYTES // spec.frame_bytes))))
    batches = [network(to_tensor(data.subset(part).images, spec)) for part in parts]
    by_exit = list(zip(*batches, strict=True))
    return Outputs(
        np.stack([np.concatenate([batch.logits for batch in exit]) for exit in by_exit]),
        [np.concatenate([batch.features for batch in exit]) for exit in by_exit],
    )
