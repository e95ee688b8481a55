"""The training loop, resumable at every epoch."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edgetailor_models.errors import UserError
from edgetailor_models.folders import Labelled
from edgetailor_models.losses import exits_cross_entropy
from edgetailor_models.muon import Muon
from edgetailor_models.preprocess import InputSpec
from edgetailor_models.staged import IMAGE, StagedNetwork, to_tensor

LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.05
WARM_UP_SHARE = 0.05
LARGEST_BATCH = 128
FEWEST_STEPS_AN_EPOCH = 16

# Called after each step with the epochs done so far and the batch's loss.
OnStep = Callable[[float, float], None]


@dataclass(frozen=True)
class Recipe:
    epochs: int
    mirror: bool = False
    seed: int = 0


def augment(images: Tensor, mirror: bool) -> Tensor:
    """Shift each image by up to an eighth of its side."""
    size = images.shape[-1]
    margin = size // 8
    padded = F.pad(images, (margin,) * 4, mode="replicate")
    corners = torch.randint(2 * margin + 1, (len(images), 2)).tolist()
    shifted = torch.stack([image[:, y : y + size, x : x + size] for image, (y, x) in zip(padded, corners, strict=True)])
    if mirror:
        shifted = torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, shifted.flip(-1), shifted)
    return shifted.contiguous(memory_format=torch.channels_last)


def learning_rate(progress: float) -> float:
    return LEARNING_RATE * min(progress / WARM_UP_SHARE, (1 - progress) / (1 - WARM_UP_SHARE))


class Trainer:
    def __init__(self, network: StagedNetwork, data: Labelled, spec: InputSpec, recipe: Recipe) -> None:
        self.data, self.spec, self.recipe = data, spec, recipe
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Without hardware support, bfloat16 is emulated and slower than float32.
        self.mixed = torch.cuda.is_available() or torch.cpu._is_avx512_bf16_supported()
        convolutions = [module.weight for module in network.modules() if isinstance(module, nn.Conv2d)]
        self.optimisers: list[torch.optim.Optimizer] = [
            Muon(convolutions, LEARNING_RATE, WEIGHT_DECAY, torch.bfloat16 if self.mixed else torch.float32),
            torch.optim.Adam([weight for weight in network.parameters() if weight.ndim < 4], foreach=True),
        ]
        digest = hashlib.sha256(data.images.tobytes() + data.labels.tobytes()).hexdigest()
        self.run_identity = f"{recipe} {digest} {[tuple(weight.shape) for weight in network.parameters()]}"

    def run(self, checkpoint: Path, on_step: OnStep) -> None:
        """Train in place, going on from `checkpoint` if it exists."""
        self.network.train()
        for epoch in range(self._resume(checkpoint) if checkpoint.exists() else 0, self.recipe.epochs):
            self._train_epoch(epoch, on_step)
            self._save(checkpoint, epoch + 1)
        self.network.cpu().eval()

    def _train_epoch(self, epoch: int, on_step: OnStep) -> None:
        # Seeding each epoch makes a resumed run the same as an unbroken one.
        torch.manual_seed(self.recipe.seed * 100_003 + epoch)
        count = len(self.data.labels)
        steps = max(math.ceil(count / LARGEST_BATCH), min(FEWEST_STEPS_AN_EPOCH, count // 8), 1)
        for step, batch in enumerate(np.array_split(torch.randperm(count).numpy(), steps)):
            images = augment(to_tensor(self.data.images[batch], self.spec), self.recipe.mirror)
            rate = learning_rate((epoch + (step + 0.5) / steps) / self.recipe.epochs)
            loss = self._step(images.to(self.device), torch.from_numpy(self.data.labels[batch]).to(self.device), rate)
            on_step(epoch + (step + 1) / steps, loss)

    def _step(self, images: Tensor, labels: Tensor, rate: float) -> float:
        carry = {IMAGE: images}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            loss = exits_cross_entropy(list(self.network.exits(carry)), labels) + self.network.auxiliary_loss(carry)
        self.network.zero_grad()
        loss.backward()
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        return float(loss.detach())

    def _save(self, checkpoint: Path, epochs_done: int) -> None:
        state = {
            "run": self.run_identity,
            "epochs_done": epochs_done,
            "network": self.network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
        }
        partial = checkpoint.with_name(checkpoint.name + ".partial")
        torch.save(state, partial)
        partial.replace(checkpoint)

    def _resume(self, checkpoint: Path) -> int:
        state = torch.load(checkpoint, map_location=self.device, weights_only=True)
        if state["run"] != self.run_identity:
            raise UserError(f"{checkpoint} is from a run with other data or options; repeat that run, or delete it")
        self.network.load_state_dict(state["network"])
        for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        return int(state["epochs_done"])
