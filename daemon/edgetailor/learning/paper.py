"""EdgeTailor as published, with predictions in place of the target's labels. All cameras share one backbone."""

from collections import deque
from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from edgetailor.learning.buffers import Picture, TailBuffer, classes_of, frames_of
from edgetailor.learning.jobs import Job, Steps, compute
from edgetailor.learning.metered import MeteredModel, all_finite
from edgetailor.learning.objectives import balanced_focal_loss, mmd
from edgetailor.learning.smote import balanced_batch
from edgetailor.messages import Correction, Decision, Exhibit, Order, Report, Sample
from edgetailor_models.bundle import Weights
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
        self._model, self.macs_a_frame = model, 0
        self.decisions: list[Decision] = []
        self._rng = np.random.default_rng(0)
        self._recent: deque[Picture] = deque(maxlen=BATCH)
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
        self._ordered: Weights | None = model.bundle.seed  # what the next step starts from, if not from the last
        self._job: Job | None = None

    def observe(self, samples: list[Sample], seconds: float) -> None:
        for sample in samples:
            self._recent.append(picture := Picture(sample.frame, sample.class_id, sample.frame_id))
            self._waited += 1
            self._shares *= 1 - SHARE_RATE
            self._shares[sample.class_id] += SHARE_RATE
            if self._shares[sample.class_id] < 1 / self._model.classes:
                self._tail.add(picture)
                self._cameras[sample.frame_id] = sample.camera
                self._gained += 1

    def correct(self, correction: Correction) -> None:
        self._target_replay.discard(correction.frame_id)
        if correction.class_id is not None:
            self._target_replay.add(Picture(correction.frame, correction.class_id, correction.frame_id))

    def obey(self, order: Order) -> None:
        if order.camera is None:
            self._ordered = order.weights
            if self._job:
                self._job.is_cancelled, self._job = True, None
            if order.forget:
                self._tail = TailBuffer(TAIL_CAPACITY, self._model.classes)
                self._target_replay = TailBuffer(TARGET_REPLAY_CAPACITY, self._model.classes)

    def keep_only(self, cameras: Collection[str], added: Collection[str]) -> None:
        held = {picture.frame_id for picture in self._tail.pictures()}
        self._cameras = {frame_id: camera for frame_id, camera in self._cameras.items() if frame_id in held}

    def shed(self) -> None:
        self._target_replay.halve(TAIL_CAPACITY)

    def next_job(self) -> Job | None:
        triggered = self._gained >= GAIN_THAT_TRIGGERS or self._waited >= FRAMES_THAT_TRIGGER
        if self._job is None and triggered and self._waited >= BATCH:
            self._job = Job(self._learn())
        return self._job

    def finish(self, job: Job) -> None:
        self._job = None if job is self._job else self._job

    def buffered(self, camera: str) -> list[Exhibit]:
        own = [picture for picture in self._tail.pictures() if self._cameras.get(picture.frame_id) == camera]
        return [Exhibit(Sample(picture.frame_id, camera, picture.frame, picture.class_id), None) for picture in own]

    def report(self) -> Report:
        return Report(revisions={None: self._steps}, status={"steps": self._steps, "buffer": self._tail.counts()})

    def state_dict(self, camera: str | None) -> tuple[dict[str, Any], dict[str, Any]] | None:
        frames = {"buffers": [self._tail.state_dict(), self._target_replay.state_dict()]}
        return ({"shares": self._shares.copy()}, frames) if camera is None else None

    def load_state_dict(self, state: dict[str, Any], frames: dict[str, Any] | None, label_ids: Collection[int]) -> None:
        self._shares = state["shares"]
        for buffer, entries in zip(
            (self._tail, self._target_replay), frames["buffers"] if frames else (), strict=False
        ):
            buffer.load_state_dict([entry for entry in entries if buffer is self._tail or entry[2] in (-1, *label_ids)])

    def _learn(self) -> Steps[None]:
        reason = f"the tail buffer gained {self._gained} of {self._waited} frames"
        self._gained = self._waited = 0
        start, self._ordered = self._ordered, None
        target, replay = [*self._recent, *self._tail.pictures()], self._target_replay.pictures()
        weights, kept = yield from compute(self._step, start, target, replay)
        self._steps += 1
        self._target_replay.add(kept)
        if all_finite(weights):
            self.decisions.append(Decision(None, "updated", reason, weights))
        else:
            self._ordered = {}
            self.decisions.append(Decision(None, "rolled back", "a step gave non-finite weights", {}))

    def _step(self, start: Weights | None, target: list[Picture], replay: list[Picture]) -> tuple[Weights, Picture]:
        if start is not None:
            self._model.load(start)
            self._model.network.eval()
            self._optimiser = self._new_optimiser()
        frames, labels = self._target_batch(target)
        self._optimiser.zero_grad()
        # Each term goes backward before the next pass, because training mode changes the statistics in place.
        (REPLAY_WEIGHT * self._replay_loss(replay)).backward()
        self._distance_from_source(frames).backward()
        self._optimiser.step()
        kept = self._rng.integers(BATCH)
        return self._model.changes(), Picture(like(target[0].frame, frames[kept]), labels[kept])

    _class_loss = staticmethod(balanced_focal_loss)

    def _new_optimiser(self) -> torch.optim.Optimizer:
        trained = [weight for weight in self._model.network.parameters() if weight.requires_grad]
        return torch.optim.SGD(trained, LEARNING_RATE, MOMENTUM)

    def _target_batch(self, pictures: list[Picture]) -> tuple[np.ndarray, np.ndarray]:
        """`pictures` are the latest batch, then the tail buffer."""
        return balanced_batch(frames_of(pictures), classes_of(pictures), BATCH, self._rng)

    def _distance_from_source(self, frames: np.ndarray) -> torch.Tensor:
        self._model.network.train()
        exits = self._model.forward(frames)
        self._model.network.eval()
        chosen = self._rng.integers(len(self._source_features[0]), size=BATCH)
        pairs = zip(self._source_features, exits, strict=True)
        return torch.stack([mmd(source[chosen], exit.features) for source, exit in pairs]).sum()

    def _replay_loss(self, replay: list[Picture]) -> torch.Tensor:
        """Source images run under the source's statistics, and kept target frames under today's."""
        source = self._model.replay
        counts = torch.tensor(np.bincount(np.r_[source.labels, classes_of(replay)], minlength=self._model.classes))
        sets = [(source.images, source.labels, BATCH - TARGET_REPLAY_BATCH, self._source_statistics)]
        if replay:
            sets.append((frames_of(replay), classes_of(replay), TARGET_REPLAY_BATCH, {}))
        losses = []
        for frames, labels, size, statistics in sets:
            chosen = self._rng.integers(len(labels), size=size)
            for exit in self._model.forward(frames[chosen], statistics):
                losses.append(self._class_loss(exit.logits, torch.tensor(labels[chosen]), counts) * size / BATCH)
        return torch.stack(losses).sum()
