"""A frame's path through the model, and the learner's way in. The daemon and `replay` both drive this."""

import itertools
from collections import Counter, deque
from typing import Any, TypeVar

import numpy as np

from edgetailor.config import Config
from edgetailor.control.controller import Controller
from edgetailor.learning.messages import Correction, Delivery, Event, Report, Sighting
from edgetailor.serving.cameras import Cameras, Model
from edgetailor.serving.cascade import run_cascade
from edgetailor.serving.engine import OnnxEngine
from edgetailor_client.errors import FrameExpired, UnknownLabel
from edgetailor_client.protocol import Result
from edgetailor_models.bundle import Bundle
from edgetailor_models.strangeness import ClassGeometry, is_blank

WAITING_SIGHTINGS = 1024
WAITING_CORRECTIONS = 4096
CORRECTABLE_BYTES = 24 * 2**20
EVENTS_SHOWN = 50

Item = TypeVar("Item")


class Pipeline:
    """`answer` and `record` belong to one thread; the rest may be called from others, and never block those two."""

    def __init__(self, bundle: Bundle, config: Config, first_frame_id: int = 0) -> None:
        self.manifest = manifest = bundle.manifest
        self.config = config
        self.controller = Controller(manifest, config.budget)
        self.cameras = Cameras(config.serving.max_cameras, len(manifest.classes))
        self._engine = OnnxEngine(bundle)
        self._geometry = [ClassGeometry.stored(bundle.statistics, exit) for exit in range(len(manifest.stages))]
        self._shared = self._frozen = Model(0, self._engine.compile({}))
        self._frame_ids, self._versions = itertools.count(first_frame_id), itertools.count(1)
        self._recent: deque[Sighting] = deque(maxlen=CORRECTABLE_BYTES // (3 * manifest.input.size**2))
        self._sightings: deque[Sighting] = deque(maxlen=WAITING_SIGHTINGS)
        self.corrections: deque[Correction] = deque(maxlen=WAITING_CORRECTIONS)
        self._exits = [0] * len(manifest.stages)
        self._report = Report()
        self._events: deque[dict[str, Any]] = deque(maxlen=EVENTS_SHOWN)
        self._event_counts: Counter[str] = Counter()
        self._learner_totals: dict[str, float] = {"frames_seen": 0, "macs": 0, "cpu_seconds": 0.0}

    def answer(self, frame: np.ndarray, name: str, now: float) -> Result:
        camera = self.cameras.get(name, now)
        model = camera.model or self._shared  # read once, so a swap falls between frames
        image = self.manifest.input.normalise(frame[None])
        verdict = run_cascade(model.stages, image, self.controller.thresholds)
        unknown = self._geometry[verdict.exit].is_unknown(verdict.features, verdict.class_id) or is_blank(image[0])
        steady = camera.steady.update(verdict.odds)

        # A copy, because a view would pin the whole receive buffer.
        sighting = Sighting(next(self._frame_ids), name, frame.copy(), verdict.class_id, unknown)
        self._recent.append(sighting)
        if camera.tracked:
            self._sightings.append(sighting)
        camera.frames += 1
        camera.unknown_frames += unknown
        classes = self.manifest.classes
        return Result(
            sighting.frame_id,
            classes[verdict.class_id],
            verdict.class_id,
            verdict.confidence,
            verdict.exit + 1,
            model.version,
            classes[steady],
            steady,
            unknown,
        )

    def record(self, result: Result, seconds: float) -> None:
        """Account for a frame once its reply has gone."""
        self._exits[result.exit - 1] += 1
        self.controller.record(self.manifest.stages[result.exit - 1].macs, seconds)

    def correction_for(self, frame_id: int, label: str) -> Correction:
        if label not in self.manifest.classes:
            raise UnknownLabel(f"{label!r:.80} is not one of the model's classes, which `status --json` lists")
        recent = self._recent.copy()
        if not recent or not recent[0].frame_id <= frame_id <= recent[-1].frame_id:
            raise FrameExpired(f"frame {frame_id} is not among the last {recent.maxlen} that the daemon answered")
        sighting = recent[frame_id - recent[0].frame_id]
        return Correction(frame_id, sighting.camera, sighting.frame, self.manifest.classes.index(label))

    @property
    def has_news_for_learner(self) -> bool:
        return bool(self._sightings or self.corrections or self._report.work_waiting)

    def delivery(self, now: float) -> Delivery:
        sightings, corrections = _drain(self._sightings), _drain(self.corrections)
        self._learner_totals["frames_seen"] += len(sightings)
        return Delivery(list(self.cameras.by_name), sightings, corrections, self.controller.learner_may_work(now))

    def apply(self, report: Report) -> None:
        self.controller.charge_learner(report.macs)
        self._learner_totals["macs"] += report.macs
        self._learner_totals["cpu_seconds"] += report.cpu_seconds
        for event in report.events:
            self._event_counts[event.kind] += 1
            entry = {"frame": sum(self._exits), "camera": event.camera, "kind": event.kind, "reason": event.reason}
            self._events.append(entry | {"model_version": self._install(event)})
        self._report = report

    def _install(self, event: Event) -> int | None:
        if event.weights is None or self.config.learning.shadow:
            return None
        model = Model(next(self._versions), self._engine.compile(event.weights)) if event.weights else self._frozen
        if event.camera is None:
            self._shared = model
            for each in list(self.cameras.by_name.values()):
                each.model = None
        elif camera := self.cameras.by_name.get(event.camera):
            camera.model = model
        return model.version

    def status(self) -> dict[str, Any]:
        exits, report = list(self._exits), self._report
        spent = sum(count * stage.macs for count, stage in zip(exits, self.manifest.stages, strict=True))
        return {
            "model": {"arch": self.manifest.arch, "classes": self.manifest.classes, "macs": self.manifest.full_macs},
            "frames": sum(exits),
            "untracked_frames": self.cameras.untracked_frames,
            "exits": exits,
            "mean_macs": spent / max(1, sum(exits)),
            "latency_ms": {"p50": self.controller.latency_ms(0.5), "p99": self.controller.latency_ms(0.99)},
            "budget": self.controller.status(),
            "learner": {
                **self.config.learning.model_dump(mode="json"),
                **self._learner_totals,
                **report.status,
                "event_counts": dict(self._event_counts),
                "events": list(self._events),
            },
            "cameras": {
                name: {
                    "frames": camera.frames,
                    "unknown_frames": camera.unknown_frames,
                    "model_version": (camera.model or self._shared).version,
                    **report.cameras.get(name, {}),
                }
                for name, camera in self.cameras.by_name.copy().items()
            },
        }


def _drain(queue: deque[Item]) -> list[Item]:
    return [queue.popleft() for _ in range(len(queue))]
