"""The training loop: resumable at every epoch, in one process or in many under torchrun."""

import hashlib
import io
import math
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from edgetailor_models.data.augmentation import AUGMENTATIONS, mirror
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import InputSpec
from edgetailor_models.errors import UserError
from edgetailor_models.networks.losses import distillation_loss, exits_cross_entropy
from edgetailor_models.networks.staged import IMAGE, StagedNetwork
from edgetailor_models.runtime.allocator import keep_freed_memory
from edgetailor_models.runtime.devices import training_device
from edgetailor_models.runtime.files import write_durably
from edgetailor_models.training.muon import Muon
from edgetailor_models.training.recipe import Recipe

LEARNING_RATE = 6e-3
FINE_TUNING_RATE = 1e-4
WEIGHT_DECAY = 0.05
WARM_UP_SHARE = 0.05
LARGEST_BATCH = 128
LARGE_IMAGE_BATCH = 32
FEWEST_STEPS_AN_EPOCH = 16

# MAFDNet has more shapes of convolution than oneDNN remembers by default. It reads these at its first convolution.
for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(cache, "8192")

# Called after each step with the epochs done so far and the batch's loss.
OnStep = Callable[[float, float], None]


def rate_share(progress: float) -> float:
    return min(progress / WARM_UP_SHARE, (1 - progress) / (1 - WARM_UP_SHARE))


class Objective(nn.Module):
    def __init__(self, network: StagedNetwork, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        recipe, carry = self.recipe, {IMAGE: images}
        # New exits would pull pretrained features towards what their own small heads can use.
        shielded = self.network.attached_exits() if recipe.pretrained else []
        exits = [stage(carry, stage in shielded) for stage in self.network.stages]
        loss = exits_cross_entropy(exits, labels)
        if recipe.distillation:
            loss = loss + distillation_loss(exits)
        return loss + self.network.auxiliary_loss(carry, recipe.fusion_loss, recipe.content_loss)


class Trainer:
    def __init__(self, network: StagedNetwork, data: Labelled, spec: InputSpec, recipe: Recipe) -> None:
        keep_freed_memory()
        self.data, self.spec, self.recipe = data, spec, recipe
        self.rank, self.processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.device = training_device()
        cuda = self.device.type == "cuda"
        self.network = network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.mixed = torch.cuda.is_bf16_supported() if cuda else _cpu_gains_from_bfloat16(network)
        early_exits: list[Any] = [part for stage in network.attached_exits() for part in (stage.head, stage.classifier)]
        self.new_exits = nn.ModuleList(early_exits)
        self.trained = self.new_exits if recipe.exits_only else network
        network.requires_grad_(False)
        self.trained.requires_grad_(True)
        self.optimisers = self._optimisers()
        self.objective: nn.Module = Objective(network, recipe)
        digest = hashlib.sha256(np.ascontiguousarray(data.store).data)
        digest.update(data.labels.tobytes())
        self.run_identity = f"{recipe} {digest.hexdigest()}"

    def run(self, checkpoint: Path, on_step: OnStep) -> None:
        """Train in place, going on from `checkpoint` if it exists."""
        if self.processes > 1:
            if self.device.type == "cuda":
                torch.cuda.set_device(self.device)
            distributed.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
            self.objective = nn.parallel.DistributedDataParallel(self.objective, find_unused_parameters=True)
        # A pretrained backbone keeps its statistics. Those of one user's few photos would suit no other camera.
        (self.new_exits if self.recipe.pretrained else self.network).train()
        for epoch in range(self._resume(checkpoint), self.recipe.epochs):
            self._train_epoch(epoch, on_step)
            if self.rank == 0:
                self._save(checkpoint, epoch + 1)
        if self.processes > 1:
            distributed.destroy_process_group()
        self.network.cpu().eval()

    def _optimisers(self) -> list[torch.optim.Optimizer]:
        weights, new = list(self.trained.parameters()), set(self.new_exits.parameters())
        if self.recipe.pretrained:
            groups = [
                {"params": [weight for weight in weights if weight in new], "peak": LEARNING_RATE / 2},
                {"params": [weight for weight in weights if weight not in new], "peak": FINE_TUNING_RATE},
            ]
            return [torch.optim.AdamW(groups, fused=True)]
        precision = torch.bfloat16 if self.mixed else torch.float32
        # Muon suits the weights that mix channels, but not a classifier's.
        matrices = [w for name, w in self.network.named_parameters() if w.ndim in (2, 4) and ".classifier." not in name]
        mixing = set(matrices)
        rest = [weight for weight in weights if weight not in mixing]
        return [Muon(matrices, LEARNING_RATE, WEIGHT_DECAY, precision), torch.optim.Adam(rest, foreach=True)]

    def _train_epoch(self, epoch: int, on_step: OnStep) -> None:
        # Seeding each epoch makes a resumed run the same as an unbroken one.
        torch.manual_seed(seed := self.recipe.seed * 100_003 + epoch)
        count = len(self.data.labels)
        order = torch.randperm(count).numpy()[self.rank :: self.processes]
        if self.rank:
            torch.manual_seed(seed + 1009 * self.rank)
        largest = LARGE_IMAGE_BATCH if self.recipe.pretrained or self.spec.height > 64 else LARGEST_BATCH
        each = count // self.processes
        steps = max(math.ceil(each / largest), min(FEWEST_STEPS_AN_EPOCH, each // 8), 1)
        mean, std = torch.tensor([self.spec.mean, self.spec.std])[..., None, None].to(self.device)
        for step, indices in enumerate(np.array_split(order, steps)):
            batch = self.data.subset(indices)
            images = torch.tensor(batch.images).to(self.device).permute(0, 3, 1, 2) / 255
            images = (AUGMENTATIONS[self.recipe.augmentation](images) - mean) / std
            images = (mirror(images) if self.recipe.mirror else images).contiguous(memory_format=torch.channels_last)
            share = rate_share((epoch + (step + 0.5) / steps) / self.recipe.epochs)
            loss = self._step(images, torch.from_numpy(batch.labels).to(self.device), share)
            on_step(epoch + (step + 1) / steps, loss)

    def _step(self, images: Tensor, labels: Tensor, share: float) -> float:
        # On a CPU, the fused attention kernel is several times slower to run backward than the plain one.
        attention = nullcontext() if images.is_cuda else sdpa_kernel(SDPBackend.MATH)
        with attention, torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            loss = self.objective(images, labels)
        self.network.zero_grad()
        loss.backward()
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = share * group.get("peak", LEARNING_RATE)
            optimiser.step()
        return float(loss.detach())

    def _save(self, checkpoint: Path, epochs_done: int) -> None:
        state = {
            "run": self.run_identity,
            "epochs_done": epochs_done,
            "network": self.network.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
        }
        torch.save(state, content := io.BytesIO())
        write_durably(checkpoint, content.getvalue())

    def _resume(self, checkpoint: Path) -> int:
        """Only the first machine has the file."""
        found = self.rank == 0 and checkpoint.exists()
        shared: list[Any] = [torch.load(checkpoint, "cpu", weights_only=True) if found else None]
        if self.processes > 1:
            distributed.broadcast_object_list(shared)
        if (state := shared[0]) is None:
            return 0
        if state["run"] != self.run_identity:
            raise UserError(f"{checkpoint} is from a run with other data or options; repeat that run, or delete it")
        self.network.load_state_dict(state["network"])
        for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
        return int(state["epochs_done"])


def _cpu_gains_from_bfloat16(network: nn.Module) -> bool:
    """Without hardware support it is emulated. Even with it, depthwise convolutions run backward four times slower."""
    depthwise = any(isinstance(each, nn.Conv2d) and each.groups == each.in_channels > 4 for each in network.modules())
    return torch.cpu._is_avx512_bf16_supported() and not depthwise
