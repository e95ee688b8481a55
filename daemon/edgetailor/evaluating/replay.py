"""Drives the daemon's own pipeline and learner over a recording, on a simulated clock."""

import math
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edgetailor.config import Config
from edgetailor.learning.jobs import Job as Work
from edgetailor.learning.process.link import DELIVERY_SECONDS
from edgetailor.messages import Correction
from edgetailor.method import Method
from edgetailor.serving.decisions import DecisionLog
from edgetailor.serving.exchange import Exchange
from edgetailor.serving.pipeline import Job, Pipeline
from edgetailor_client.protocol import Result
from edgetailor_models.bundle import Bundle
from edgetailor_models.errors import UserError

if TYPE_CHECKING:
    from edgetailor.learning.learner import Learner

# The simulated machine. New weights go live only after the time that its learner would have needed to make them.
SERVING_MACS_PER_SECOND = 60e9
LEARNER_MACS_PER_SECOND = 30e9
DEFAULT_FPS = 30.0
NO_LABEL = -1


@dataclass(frozen=True)
class Stream:
    images: np.ndarray
    labels: np.ndarray | None  # in the model's numbering; for scoring only
    condition: np.ndarray | None


def read_stream(file: Path, classes: list[str]) -> Stream:
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            arrays = dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"cannot read {file} ({error}); give an .npz file written by numpy.savez") from error
    images, labels, condition = (arrays.get(name) for name in ("images", "labels", "condition"))
    if images is None or images.ndim < 2:
        raise UserError(f"{file} needs an array `images`, such as uint8 shaped (frames, height, width, 3)")
    if not images.size:
        raise UserError(f"{file} holds no frames; record some")
    for name, values in [("labels", labels), ("condition", condition)]:
        if values is not None and (values.shape != images.shape[:1] or values.dtype.kind not in "iu"):
            raise UserError(f"`{name}` in {file} must hold one integer a frame")
    if labels is not None:
        names = [str(name) for name in np.ravel(arrays.get("classes", classes))]
        if labels.min() < NO_LABEL or labels.max() >= len(names):
            raise UserError(f"`labels` in {file} must lie from 0 to {len(names) - 1}, or be -1 for none")
        if strangers := {names[label] for label in np.unique(labels[labels >= 0])} - set(classes):
            raise UserError(f"{file} has the class {min(strangers)!r}, and the model doesn't; use its own bundle")
        labels = np.array([classes.index(name) if name in classes else NO_LABEL for name in [*names, None]])[labels]
    return Stream(images, labels, condition)


class Replay:
    def __init__(
        self, bundle: Bundle, config: Config, fps: float = DEFAULT_FPS, learner: "Learner | None" = None
    ) -> None:
        config = config.suited_to(bundle.manifest)
        if learner is None and config.learning.method is not Method.FROZEN:
            from edgetailor.learning.learner import Learner  # a frozen replay needs no torch

            learner = Learner.for_method(config.learning.method, bundle)
        costs = np.diff([0, *(stage.macs for stage in bundle.manifest.stages)])
        self.pipeline = Pipeline(bundle, config, stage_seconds=(costs / SERVING_MACS_PER_SECOND).tolist())
        self.decisions: list[dict[str, Any]] = []
        self.exchange = Exchange(self.pipeline, config.learning, DecisionLog(self.decisions.append))
        self.learner, self._frame_seconds = learner, 1 / fps
        self._now, self._stepped_at, self._delivered_at, self._free_at = 0.0, 0.0, -math.inf, 0.0
        self._running: Work | None = None  # its task has been run, and will have finished at `_free_at`

    def step(self, pixels: np.ndarray, camera: str = "replay", seconds: float | None = None) -> Result:
        """`seconds` is the frame's time in its recording, if frames don't simply come at the given rate."""
        self._now = self._now + self._frame_seconds if seconds is None else seconds
        if self.learner and self._now - self._delivered_at >= DELIVERY_SECONDS:
            before, self._delivered_at = self._stepped_at, self._now
            rate = min(LEARNER_MACS_PER_SECOND, self.pipeline.controller.learner_allowance(self._now))
            watching = self.learner.observe(delivery := self.exchange.delivery(self._now)) / rate
            self._work(self.learner, before, watching, rate)
            self.exchange.apply(self.learner.report(delivery.questions))
        self._stepped_at = self._now
        job = Job(self.pipeline.spec.from_array(pixels), camera, self._now, captured=self._now, original=pixels)
        ((_, result, _),) = self.pipeline.answer([job], self._now)
        if isinstance(result, Exception):
            raise result
        return result

    def correct(self, frame_id: int, label: str, new: bool = False) -> None:
        seen = self.pipeline.recent.find(frame_id)
        class_id = None if new else self.pipeline.class_id(label)
        self.exchange.teach(Correction(frame_id, seen.camera, seen.frame, class_id, label if new else None))

    def status(self) -> dict[str, Any]:
        return self.exchange.status(self._now)

    def _work(self, learner: "Learner", since: float, watching: float, rate: float) -> None:
        """As many tasks as would have finished by now."""
        learner.next_job()
        if self._running is None or self._running.is_cancelled:
            self._running, self._free_at = None, since
        self._free_at += watching
        while self._free_at <= self._now:
            if self._running:
                learner.advance(self._running)
            self._running, spent = learner.next_job(), learner.model.macs
            if self._running is None:
                return
            self._running.run_task()
            self._free_at += (learner.model.macs - spent) / rate


def columns(results: Iterable[Result]) -> dict[str, np.ndarray]:
    return {name: np.array(values) for name, values in zip(Result._fields, zip(*results, strict=True), strict=True)}
