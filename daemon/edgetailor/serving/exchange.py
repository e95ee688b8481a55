"""What passes between a pipeline and its learner, and the operator's hand on the versions."""

import logging
import math
import threading
import time
from collections import Counter, deque
from typing import Any, TypeVar

import numpy as np

from edgetailor.config import Learning
from edgetailor.messages import Correction, Delivery, Event, Exhibit, Order, Report, Sighting
from edgetailor.serving.pipeline import Pipeline
from edgetailor.serving.registry import Lineage, Version
from edgetailor_client.errors import FrameExpired, Refused, UnknownLabel

log = logging.getLogger(__name__)

WAITING_CORRECTIONS = 4096
EVENTS_SHOWN = 50
SHOWN_BYTES = 8 * 2**20
MOST_FRAMES_A_SECOND = 600  # more would leave the learner no time for anything but looking

Item = TypeVar("Item")


class Exchange:
    """Any thread but the serving one may call this."""

    def __init__(self, pipeline: Pipeline, settings: Learning) -> None:
        self.pipeline, self.settings, self.paused = pipeline, settings, False
        self.corrections: deque[Correction] = deque(maxlen=WAITING_CORRECTIONS)
        self.wanted_memories: deque[str | None] = deque(maxlen=pipeline.cameras.limit + 1)
        self.memories: dict[str | None, bytes] = {}
        self.gallery: list[Exhibit] = []
        self.shown: dict[int, Sighting] = {}  # frames that an operator may be looking at, and so may label
        self.gallery_camera = ""
        self.gallery_is_fresh = threading.Event()
        self.gallery_is_fresh.set()
        self._orders: dict[str | None, Order] = {}
        self._lock = threading.RLock()
        self._report = Report()
        self._events: deque[dict[str, Any]] = deque(maxlen=EVENTS_SHOWN)
        self._event_counts: Counter[str] = Counter()
        self._totals: dict[str, float] = {"frames_seen": 0, "macs": 0, "cpu_seconds": 0.0}
        self._delivered_at = -math.inf

    def lineages(self) -> dict[str | None, Lineage]:
        cameras = self.pipeline.cameras.by_name.copy()
        return {None: self.pipeline.versions.shared, **{name: camera.lineage for name, camera in cameras.items()}}

    def conditions(self) -> dict[str, str]:
        return {name: camera["condition"] for name, camera in self._report.cameras.items()}

    def frames_of(self, name: str | None) -> int:
        camera = self.pipeline.cameras.by_name.get(name or "")
        return camera.frames if camera else self.pipeline.frames

    def sighting(self, frame_id: int) -> Sighting:
        recent = self.pipeline.recent.copy()
        # A reload can leave gaps in the numbers.
        if served := next((each for each in reversed(recent) if each[0] == frame_id), None):
            return Sighting.of(served, self.pipeline.spec)
        if frame_id in self.shown:
            return self.shown[frame_id]
        raise FrameExpired(f"frame {frame_id} is not among the last {recent.maxlen} that the daemon answered")

    def show(self, sightings: list[Sighting]) -> None:
        latest = {sighting.frame_id: sighting for sighting in sightings}
        older = [item for item in self.shown.items() if item[0] not in latest]
        self.shown = dict(older[-SHOWN_BYTES // self.pipeline.spec.frame_bytes :]) | latest

    def class_id(self, label: str) -> int:
        if label not in (classes := self.pipeline.manifest.classes):
            raise UnknownLabel(f"{label!r:.80} is not one of the model's classes, which `status --json` lists")
        return classes.index(label)

    @property
    def has_news(self) -> bool:
        asked = self._orders or self.wanted_memories or not self.gallery_is_fresh.is_set()
        return bool(
            asked or self.pipeline.unlearned or self.corrections or (self._report.work_waiting and not self.paused)
        )

    def delivery(self, now: float) -> Delivery:
        served = _drain(self.pipeline.unlearned)
        served = served[-math.ceil(MOST_FRAMES_A_SECOND * min(max(now - self._delivered_at, 0.01), 60)) :]
        self._delivered_at = now
        self._totals["frames_seen"] += len(served)
        with self._lock:
            orders, self._orders = list(self._orders.values()), {}
        return Delivery(
            list(self.pipeline.cameras.by_name),
            served,
            _drain(self.corrections),
            orders,
            may_work=not self.paused,
            wanted_memories=_drain(self.wanted_memories),
            gallery_of=None if self.gallery_is_fresh.is_set() else self.gallery_camera,
        )

    def apply(self, report: Report) -> None:
        self._totals["macs"] += report.macs
        self._totals["cpu_seconds"] += report.cpu_seconds
        for event in report.events:
            with self._lock:
                if event.weights is None or self.settings.shadow:
                    self.note(event.camera, event.kind, event.reason)
                elif lineage := self.lineages().get(event.camera):
                    self._install(lineage, event)
        self.memories |= report.memories
        if report.gallery is not None:
            self.gallery = report.gallery
            self.gallery_is_fresh.set()
        self._report = Report(work_waiting=report.work_waiting, status=report.status, cameras=report.cameras)

    def restore(self, name: str | None, history: list[Version]) -> None:
        lineage = self.pipeline.versions.shared if name is None else self.pipeline.cameras.get(name, -np.inf).lineage
        with self._lock:
            self.pipeline.versions.replace(lineage, history)

    def brief_learner(self) -> None:
        """Tell a new learner what is being served."""
        with self._lock:
            for name, lineage in self.lineages().items():
                if lineage.model and lineage.model.version.weights:
                    self._order(name, lineage)

    def abandon_adaptation(self, reason: str) -> None:
        """For when nothing guards the adapted versions any more. Those that an operator is holding stay."""
        with self._lock:
            self._report = Report()
            for name, lineage in self.lineages().items():
                if lineage.model and lineage.model.version.number and not self.paused:
                    self.pipeline.versions.replace(lineage, [*lineage.history, self.pipeline.versions.initial.version])
                    self.note(name, "rolled back", reason, 0)

    def roll_back(self, camera: str | None, reset: bool = False) -> dict[str, int]:
        """One version back or, with `reset`, all the way. Returns each camera's version afterwards."""
        with self._lock:
            lineages = self.lineages()
            if camera is not None and camera not in lineages:
                raise Refused(f"there is no camera {camera!r:.140}; `status` lists them")
            if camera is not None and lineages[None].history:
                raise Refused("with the paper method all cameras share one model; name no camera")
            chosen = {
                name: each for name, each in lineages.items() if camera in (None, name) and (reset or each.history)
            }
            if not chosen:
                raise Refused("there is no earlier version to go back to")
            for name, lineage in chosen.items():
                had_versions = bool(lineage.history)
                self.pipeline.versions.replace(lineage, [] if reset else list(lineage.history)[:-1])
                self._order(name, lineage, forget=reset)
                if had_versions:
                    self.note(name, "reset" if reset else "rolled back", "an operator asked", self._version(lineage))
            return {name: self._version(each) for name, each in lineages.items() if name and camera in (None, name)}

    def note(self, camera: str | None, kind: str, reason: str, version: int | None = None) -> None:
        self._event_counts[kind] += 1
        entry = {"frame": self.pipeline.frames, "time": time.time(), "camera": camera, "kind": kind, "reason": reason}
        self._events.append(entry | {"model_version": version})
        log.info("%s: %s: %s", camera or "all cameras", kind, reason)

    def status(self, now: float) -> dict[str, Any]:
        status, report = self.pipeline.status(now), self._report
        for name, camera in status["cameras"].items():
            camera |= report.cameras.get(name, {})
        learner = {"method": self.settings.method.value, "shadow": self.settings.shadow, "paused": self.paused}
        events = {"event_counts": dict(self._event_counts), "events": list(self._events)}
        return status | {"learner": learner | self._totals | report.status | events}

    def _install(self, lineage: Lineage, event: Event) -> None:
        assert event.weights is not None
        if self.paused or event.camera in self._orders:
            # The operator spoke while this was being made, and has the last word.
            self._order(event.camera, lineage)
        else:
            self.pipeline.versions.add(lineage, event.weights, f"{event.kind}: {event.reason}")
            self.note(event.camera, event.kind, event.reason, self._version(lineage))

    def _order(self, name: str | None, lineage: Lineage, forget: bool = False) -> None:
        forget = forget or (name in self._orders and self._orders[name].forget)
        self._orders[name] = Order(name, self.pipeline.versions.serving(lineage).version.weights, forget)

    def _version(self, lineage: Lineage) -> int:
        return self.pipeline.versions.serving(lineage).version.number


def _drain(queue: deque[Item]) -> list[Item]:
    return [queue.popleft() for _ in range(len(queue))]
