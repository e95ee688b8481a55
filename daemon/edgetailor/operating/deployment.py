"""One bundle in service: its pipeline, its learner and its saved state. A reload replaces the whole."""

import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from edgetailor.config import Config
from edgetailor.events.recorder import Recorder
from edgetailor.learning.process.link import LearnerLink
from edgetailor.messages import Correction
from edgetailor.method import Method
from edgetailor.serving.decisions import KEPT, DecisionLog
from edgetailor.serving.exchange import WAITING_CORRECTIONS, Exchange
from edgetailor.serving.pipeline import Pipeline
from edgetailor.state.checkpointer import Checkpointer
from edgetailor.state.checkpoints import CheckpointStore, delete_frames
from edgetailor.state.labels import Label, LabelStore
from edgetailor_client.errors import BadFrame, Refused, UnknownLabel
from edgetailor_models.bundle import Bundle

RESTORE_SECONDS = 0.7  # serving starts after this, even if some cameras' weights are still loading
STARTING_LABEL_BYTES = 64 * 2**20


class Deployment:
    def __init__(
        self,
        bundle: Bundle,
        config: Config,
        state: Path,
        labels: LabelStore,
        frame_ids: Iterator[int],
        recorder: Recorder,
    ) -> None:
        self.bundle, self.config, self._labels = bundle, (config := config.suited_to(bundle.manifest)), labels
        self._adapted = state / "adapted"
        self.pipeline = Pipeline(bundle, config, frame_ids)
        self.pipeline.on_visit = partial(recorder.note_visit, framing=self.pipeline.spec)
        decisions = DecisionLog(recorder.note_decision)
        with suppress(Refused):  # which the recorder reports
            decisions.restore(recorder.store.decisions(KEPT))
        self.exchange = Exchange(self.pipeline, config.learning, decisions)
        # Weights adapted from another bundle, or by another method, have a folder of their own.
        self.checkpointer = Checkpointer(
            CheckpointStore(self._adapted / bundle.fingerprint / config.learning.method.value),
            self.exchange,
            config.state,
            recorder.files_cap,
        )
        self.link: LearnerLink | None = None

    @property
    def learns(self) -> bool:
        return self.config.learning.method is not Method.FROZEN

    def start(self, paused: bool, restore_seconds: float = RESTORE_SECONDS) -> None:
        self.exchange.set_paused(paused)
        if self.learns:
            self.checkpointer.start()
            self.checkpointer.restored.wait(restore_seconds)
            self._start_learner()

    def stop(self) -> None:
        if self.link:
            self.checkpointer.stop()
            self.link.stop()

    def purge(self) -> None:
        """The learner holds frames too, so it starts anew. The weights in service stay."""
        with self.checkpointer.lock:
            if self.link:
                self.link.stop()
            try:
                for held in (self.exchange.corrections, self.pipeline.recent, self.pipeline.unlearned):
                    held.clear()
                delete_frames(self._adapted)
            finally:
                if self.link:
                    self._start_learner()

    def teach(self, labels: Iterable[Label], is_new: bool = True) -> None:
        for label in labels:
            with suppress(UnknownLabel, BadFrame):  # it stays on disk, for a bundle that it suits
                added = label.label if label.is_added and label.label not in self.bundle.manifest.classes else None
                class_id = None if added else self.pipeline.class_id(label.label)
                frame = self.pipeline.spec.from_array(label.values)
                self.exchange.teach(Correction(label.frame_id, label.camera, frame, class_id, added, is_new))

    def camera_states(self) -> dict[str, dict[str, Any]]:
        """The little that alerts need, several times a second."""
        now, learned, states = time.perf_counter(), self.exchange.report.cameras, {}
        for name, camera in self.pipeline.cameras.by_name.copy().items():
            if visits := camera.visits:
                health = {key: learned.get(name, {}).get(key) for key in ("trusted", "health", "condition")}
                label = visit.label if (visit := visits.current) else None
                states[name] = health | {"label": label, "online": now - camera.last_seen <= visits.patience}
        return states

    def problems(self) -> list[str]:
        return [
            *self.pipeline.controller.problems(),
            *self.checkpointer.problems(),
            *self.exchange.problems(),
            *(self.link.problems() if self.link else []),
        ]

    def status(self) -> dict[str, Any]:
        status = self.exchange.status(time.perf_counter())
        status["model"]["bundle"] = str(self.bundle.path)
        status["learner"] |= (
            self.link.status() if self.link else {"state": "off", "pid": None, "restarts": 0, "macs_per_second": 0}
        )
        return status | {"state": self.checkpointer.status()}

    def _start_learner(self) -> None:
        self.link = LearnerLink(self.exchange, self.bundle, self.config, self._prepare_learner)
        self.link.start()

    def _prepare_learner(self) -> Iterator[object]:
        self.checkpointer.restored.wait()
        most = min(WAITING_CORRECTIONS, STARTING_LABEL_BYTES // self.pipeline.spec.frame_bytes)
        self.teach(reversed(list(itertools.islice(self._labels.newest_first(), most))), is_new=False)
        yield (label_ids := self._labels.ids())
        with self.checkpointer.lock:
            self.checkpointer.forget_snapshots()
            yield from self.checkpointer.store.snapshots(self.pipeline.cameras.limit + 1, label_ids)
