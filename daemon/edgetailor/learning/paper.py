"""EdgeTailor as published, with predictions in place of the target's labels. All cameras share one backbone."""

from collections import deque
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from edgetailor.learning.buffers import TailBuffer
from edgetailor.learning.metered import MeteredModel, all_finite
from edgetailor.learning.objectives import balanced_focal_loss, mmd
from edgetailor.learning.smote import balanced_batch
from edgetailor.messages import Correction, Event, Order, Sighting
from edgetailor_models.data.preprocess import like

BATCH = 32
LEARNING_RATE = 1e-4
MOMENTUM = 0.9
REPLAY_WEIGHT = 0.01
SOURCE_FEATURES = 256
TAIL_CAPACITY = 32
TARGET_REPLAY_CAPACITY = 256
TARGET_REPLAY_BATCH = 8
SHARE_RATE = 1 / 256
GAIN_THAT_TRIGGERS = 8
FRAMES_THAT_TRIGGER = 64  # a shifted model may never predict a tail class


class PaperMethod:
    def __init__(self, model: MeteredModel) -> None:
        self._model = model
        self._rng = np.random.default_rng(0)
        self._recent: deque[Sighting] = deque(maxlen=BATCH)
        self._tail = TailBuffer(TAIL_CAPACITY, model.classes)
        self._target_replay = TailBuffer(TARGET_REPLAY_CAPACITY, model.classes)
        self._shares = np.full(model.classes, 1 / model.classes)
        self._gained = self._waited = self._steps = 0
        self._cameras: dict[int, str] = {}  # of the tail buffer's frames

        network = model.network
        self._source_statistics = {name: value.clone() for name, value in network.named_buffers()}
        self._source_features = [
            exit.features for exit in model.forward(model.replay.balanced_sample(SOURCE_FEATURES).images)
        ]
        for stage in network.stages:
            stage.requires_grad_(True).classifier.requires_grad_(False)
        self.obey(Order(None, model.bundle.seed, forget=False))

    def observe(self, sightings: list[Sighting]) -> None:
        for sighting in sightings:
            self._recent.append(sighting)
            self._waited += 1
            self._shares *= 1 - SHARE_RATE
            self._shares[sighting.class_id] += SHARE_RATE
            if self._shares[sighting.class_id] < 1 / self._model.classes:
                self._tail.add(sighting.frame, sighting.class_id, sighting.frame_id)
                self._cameras[sighting.frame_id] = sighting.camera
                self._gained += 1

    def correct(self, correction: Correction) -> None:
        self._target_replay.discard(correction.frame_id)
        if correction.class_id is not None:
            self._target_replay.add(correction.frame, correction.class_id, correction.frame_id)

    def obey(self, order: Order) -> None:
        if order.camera is None:
            self._model.load(order.weights)
            self._optimiser = self._new_optimiser()
            if order.forget:
                self._tail = TailBuffer(TAIL_CAPACITY, self._model.classes)
                self._target_replay = TailBuffer(TARGET_REPLAY_CAPACITY, self._model.classes)

    def memory(self, camera: str | None, with_frames: bool) -> dict[str, Any] | None:
        buffers = [buffer.entries() if with_frames else [] for buffer in (self._tail, self._target_replay)]
        return {"shares": self._shares, "buffers": buffers} if camera is None else None

    def recall(self, camera: str | None, memory: dict[str, Any]) -> None:
        self._shares = memory["shares"]
        for buffer, entries in zip((self._tail, self._target_replay), memory["buffers"], strict=True):
            for entry in entries:
                buffer.add(*entry)

    def buffered(self) -> list[Sighting]:
        entries = [entry for entry in self._tail.entries() if entry.frame_id in self._cameras]
        return [Sighting(frame_id, self._cameras[frame_id], frame, class_id) for frame, class_id, frame_id in entries]

    def keep_only(self, cameras: Collection[str]) -> None:
        self._cameras = {sighting.frame_id: sighting.camera for sighting in self.buffered()}

    def has_work(self) -> bool:
        triggered = self._gained >= GAIN_THAT_TRIGGERS or self._waited >= FRAMES_THAT_TRIGGER
        return triggered and self._waited >= BATCH

    def work(self) -> list[Event]:
        reason = f"the tail buffer gained {self._gained} of {self._waited} frames"
        self._gained = self._waited = 0
        frames, labels = self._target_batch()
        self._optimiser.zero_grad()
        # Each term goes backward before the next pass, because training mode changes the statistics in place.
        (REPLAY_WEIGHT * self._replay_loss()).backward()
        self._distance_from_source(frames).backward()
        self._optimiser.step()
        self._steps += 1
        kept = self._rng.integers(BATCH)
        self._target_replay.add(like(self._recent[0].frame, frames[kept]), labels[kept])

        weights = self._model.changes()
        if all_finite(weights):
            return [Event(None, "updated", reason, weights)]
        self.obey(Order(None, {}, forget=False))
        return [Event(None, "rolled back", "a step gave non-finite weights", {})]

    def status(self) -> dict[str, Any]:
        return {"steps": self._steps, "buffer": self._tail.counts()}

    def camera_status(self) -> dict[str, dict[str, Any]]:
        return {}

    _class_loss = staticmethod(balanced_focal_loss)

    def _new_optimiser(self) -> torch.optim.Optimizer:
        trained = [weight for weight in self._model.network.parameters() if weight.requires_grad]
        return torch.optim.SGD(trained, LEARNING_RATE, MOMENTUM)

    def _target_batch(self) -> tuple[np.ndarray, np.ndarray]:
        frames = np.stack([sighting.frame for sighting in self._recent])
        labels = np.array([sighting.class_id for sighting in self._recent])
        if self._tail:
            tail_frames, tail_labels = self._tail.contents()
            frames, labels = np.concatenate([frames, tail_frames]), np.concatenate([labels, tail_labels])
        return balanced_batch(frames, labels, BATCH, self._rng)

    def _distance_from_source(self, frames: np.ndarray) -> torch.Tensor:
        self._model.network.train()
        exits = self._model.forward(frames)
        self._model.network.eval()
        chosen = self._rng.integers(len(self._source_features[0]), size=BATCH)
        pairs = zip(self._source_features, exits, strict=True)
        return torch.stack([mmd(source[chosen], exit.features) for source, exit in pairs]).sum()

    def _replay_loss(self) -> torch.Tensor:
        """Source images run under the source's statistics, and kept target frames under today's."""
        source = self._model.replay
        counts = torch.tensor(np.bincount(source.labels, minlength=self._model.classes) + self._target_replay.counts())
        sets = [(source.images, source.labels, BATCH - TARGET_REPLAY_BATCH, self._source_statistics)]
        if self._target_replay:
            sets.append((*self._target_replay.contents(), TARGET_REPLAY_BATCH, {}))
        losses = []
        for frames, labels, size, statistics in sets:
            chosen = self._rng.integers(len(labels), size=size)
            for exit in self._model.forward(frames[chosen], statistics):
                losses.append(self._class_loss(exit.logits, torch.tensor(labels[chosen]), counts) * size / BATCH)
        return torch.stack(losses).sum()
