"""One bundle in service: its pipeline, its learner and its saved state. A reload replaces the whole."""

import itertools
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgetailor.config import Config
from edgetailor.learning.process.link import LearnerLink
from edgetailor.messages import Correction
from edgetailor.method import Method
from edgetailor.serving.exchange import WAITING_CORRECTIONS, Exchange
from edgetailor.serving.pipeline import Pipeline
from edgetailor.state.checkpointer import Checkpointer
from edgetailor.state.checkpoints import CheckpointStore
from edgetailor.state.labels import LabelStore
from edgetailor_client.errors import BadFrame, UnknownLabel
from edgetailor_models.bundle import Bundle

RESTORE_SECONDS = 0.7  # serving starts after this, even if some cameras' weights are still loading
STOP_SECONDS = 5.0
STARTING_LABEL_BYTES = 64 * 2**20


class Deployment:
    def __init__(
        self, bundle: Bundle, config: Config, state: Path, labels: LabelStore, frame_ids: Iterator[int]
    ) -> None:
        self.bundle, self.config, self._labels = bundle, config, labels
        self.pipeline = Pipeline(bundle, config, frame_ids)
        self.exchange = Exchange(self.pipeline, config.learning)
        # Weights adapted from another bundle, or by another method, have a folder of their own.
        self.checkpointer = Checkpointer(
            CheckpointStore(state / "adapted" / bundle.fingerprint / config.learning.method.value),
            self.exchange,
            config.state,
        )
        self.link: LearnerLink | None = None

    @property
    def learns(self) -> bool:
        return self.config.learning.method is not Method.FROZEN

    def start(self, paused: bool, restore_seconds: float | None = RESTORE_SECONDS) -> None:
        self.exchange.paused = paused
        if self.learns:
            self.checkpointer.start()
            self.checkpointer.restored.wait(restore_seconds)
            self.start_learner()

    def start_learner(self) -> None:
        if self.learns:
            self.link = LearnerLink(self.exchange, self.bundle, self.config, self._prepare_learner)
            self.link.start()

    def stop_learner(self, keep_memory: bool) -> None:
        if link := self.link:
            link.stop(STOP_SECONDS * keep_memory)

    def stop(self) -> None:
        self.stop_learner(keep_memory=True)
        if self.checkpointer.is_alive():
            self.checkpointer.stop(STOP_SECONDS)

    def problems(self) -> list[str]:
        return [
            *self.pipeline.controller.problems(),
            *self.checkpointer.problems(),
            *(self.link.problems() if self.link else []),
        ]

    def status(self) -> dict[str, Any]:
        status = self.exchange.status(time.perf_counter())
        status["model"]["bundle"] = str(self.bundle.path)
        status["learner"] |= (
            self.link.status() if self.link else {"state": "off", "pid": None, "restarts": 0, "macs_per_second": 0}
        )
        return status | {"state": self.checkpointer.status()}

    def _prepare_learner(self) -> Iterator[bytes]:
        self.checkpointer.restored.wait()
        spec, usable = self.pipeline.spec, []
        for label in itertools.islice(
            self._labels.newest_first(), min(WAITING_CORRECTIONS, STARTING_LABEL_BYTES // spec.frame_bytes)
        ):
            with suppress(UnknownLabel, BadFrame):  # it stays on disk, for a bundle that it suits
                usable.append(
                    Correction(
                        label.frame_id, label.camera, spec.from_array(label.values), self.exchange.class_id(label.label)
                    )
                )
        self.exchange.corrections.extend(reversed(usable))
        self.exchange.brief_learner()
        return self.checkpointer.stored_memories()
