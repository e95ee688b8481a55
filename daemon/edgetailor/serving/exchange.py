"""Keeps a pipeline and its learner in step: deliveries go out, and reports come in."""

import math
import threading
from collections import deque
from concurrent.futures import Future, TimeoutError
from typing import Any, TypeVar

from edgetailor.config import Learning
from edgetailor.messages import Correction, Decision, Delivery, Order, Question, Report
from edgetailor.serving.decisions import DecisionLog
from edgetailor.serving.pipeline import Pipeline
from edgetailor.serving.registry import SHARED
from edgetailor.serving.thinning import Thinning
from edgetailor_client.errors import Refused
from edgetailor_models.added import AddedClasses

WAITING_CORRECTIONS = 4096

Item = TypeVar("Item")


class Exchange:
    """Any thread but the serving one may call this."""

    def __init__(self, pipeline: Pipeline, settings: Learning, decisions: DecisionLog | None = None) -> None:
        self.pipeline, self.settings, self.paused = pipeline, settings, False
        self.corrections: deque[Correction] = deque(maxlen=WAITING_CORRECTIONS)
        self.report = Report()  # the latest, less its weights
        self.connected = False  # whether a learner is there to answer
        self.short_of_memory = False
        self.added_labels: dict[int, str] = {}  # by frame, those of classes that the bundle lacks
        self.asked = threading.Event()
        self._registry, self._decisions, self._lock = pipeline.registry, decisions or DecisionLog(), threading.RLock()
        self._thinning = Thinning(pipeline.spec.frame_bytes)
        self._orders: dict[str | None, Order] = {}
        self._questions: deque[tuple[Question, Future[Any]]] = deque()
        self._unanswered: list[Future[Any]] = []
        self._delivered_at, self._delivered_paused, self._frames_seen = -math.inf, False, 0

    @property
    def has_news(self) -> bool:
        waiting = self._orders or self._questions or self.corrections or self.pipeline.unlearned
        return bool(waiting or self.short_of_memory or self.report.working or self.paused != self._delivered_paused)

    def ask(self, question: Question, seconds: float) -> Any:
        """The learner answers even in the middle of a job."""
        if not self.connected:
            raise Refused("the learner is not running; `status` says why")
        self._questions.append((question, answer := Future[Any]()))
        self.asked.set()
        try:
            return answer.result(seconds)
        except TimeoutError:
            raise Refused(f"the learner gave no answer in {seconds:g} s") from None

    def delivery(self, now: float) -> Delivery:
        seconds = min(max(now - self._delivered_at, 0.01), 60)
        served = self._thinning.choose(_drain(self.pipeline.unlearned), seconds)
        self._delivered_at, self._delivered_paused = now, self.paused
        self._frames_seen += len(served)
        self.asked.clear()
        short_of_memory, self.short_of_memory = self.short_of_memory, False
        asked = _drain(self._questions)  # before the orders, so that an answer allows for every order given before it
        self._unanswered = [answer for _, answer in asked]
        with self._lock:
            orders, self._orders = list(self._orders.values()), {}
        return Delivery(
            list(self.pipeline.cameras.by_name),
            served,
            _drain(self.corrections),
            orders,
            [question for question, _ in asked],
            self._registry.added.names,
            self._delivered_paused,
            short_of_memory,
            seconds,
            seconds * self.pipeline.controller.learner_allowance(now),
        )

    def apply(self, report: Report) -> None:
        with self._lock:
            # At once for those that must stop, and only after its new weights are in for any that may go on.
            self._registry.suspended |= self._overridable(report.suspended)
            for decision in report.decisions:
                self._carry_out(decision)
            self._registry.suspended = self._overridable(report.suspended)
            if report.added and not self.settings.shadow:
                self._add_classes(report.added)
        for answer, value in zip(self._unanswered, report.answers, strict=False):
            answer.set_result(value)
        report.decisions, report.answers, self._unanswered = [], [], []
        self.report = report

    def teach(self, correction: Correction) -> None:
        """An added class goes with its last label."""
        with self._lock:
            before = self.added_labels.pop(correction.frame_id, None)
            if correction.added:
                self.added_labels[correction.frame_id] = correction.added
            rows = self._registry.added.rows()
            if before in rows and before not in self.added_labels.values():
                self._registry.added = AddedClasses.of_rows({name: rows[name] for name in rows if name != before})
                self._decisions.add(self.pipeline.frames, SHARED, "classes", f"{before!r} has no label left", None)
            self.corrections.append(correction)

    def connect(self) -> None:
        """Tell a new learner what is being served."""
        with self._lock:
            for camera in self._registry.histories():
                if self._registry.newest(camera).version.weights:
                    self._order(camera)
            self.connected = True

    def disconnect(self, failure: str | None) -> None:
        """After a failure nothing guards the adapted versions, so they go. Those that an operator is holding stay."""
        with self._lock:
            self.connected, self.report = False, Report()
            for answer in [*self._unanswered, *(answer for _, answer in _drain(self._questions))]:
                answer.set_exception(Refused("the learner stopped"))
            self._unanswered = []
            for camera, history in self._registry.histories().items():
                if failure and history[-1].number and not self.paused:
                    self._registry.replace(camera, [*history, self._registry.initial.version])
                    self._note(camera, "rolled back", failure)

    def set_paused(self, paused: bool) -> None:
        with self._lock:
            self.paused = paused
            self._registry.suspended = self._overridable(self._registry.suspended)

    def roll_back(self, camera: str | None, reset: bool) -> dict[str, int]:
        """On an operator's word. Returns each camera's version afterwards."""
        with self._lock:
            names = [name for name in self.pipeline.cameras.by_name.copy() if camera in (None, name)]
            if camera is not None and not names:
                raise Refused(f"there is no camera {camera!r:.140}; `status` lists them")
            moved = self._registry.roll_back(camera, reset)
            for name in {*moved, *names, *([SHARED] if camera is None else [])} if reset else moved:
                self._order(name, forget=reset)
            for name in moved:
                self._note(name, "reset" if reset else "rolled back", "an operator asked")
            self._registry.suspended = self._overridable(self._registry.suspended)
            return {name: self._registry.newest(name).version.number for name in names}

    def problems(self) -> list[str]:
        cameras = self.report.cameras.items()
        return [f"camera {name}: {camera['health']}" for name, camera in cameras if camera.get("trusted") is False]

    def status(self, now: float) -> dict[str, Any]:
        status, report = self.pipeline.status(now), self.report
        for name, camera in status["cameras"].items():
            camera |= report.cameras.get(name, {})
        learner = {"method": self.settings.method.value, "shadow": self.settings.shadow, "paused": self.paused}
        totals = {"frames_seen": self._frames_seen, "macs": 0, "cpu_seconds": 0.0}
        return status | {"learner": learner | totals | report.status | self._decisions.status()}

    def _overridable(self, cameras: frozenset[str]) -> frozenset[str]:
        """The operator has the last word."""
        return frozenset() if self.paused or self.settings.shadow else cameras - self._orders.keys()

    def _carry_out(self, decision: Decision) -> None:
        camera, kind, reason, weights = decision
        if weights is None or self.settings.shadow:
            self._decisions.add(self.pipeline.frames, camera, kind, reason, None)
        elif self.paused or camera in self._orders:  # the operator spoke while this was being made
            self._order(camera)
        elif camera is SHARED or camera in self.pipeline.cameras.by_name:
            self._registry.add(camera, weights, f"{kind}: {reason}")
            self._note(camera, kind, reason)

    def _add_classes(self, learned: AddedClasses) -> None:
        rows = {name: row for name, row in learned.rows().items() if name in self.added_labels.values()}
        self._registry.added = AddedClasses.of_rows(self._registry.added.rows() | rows)
        self._decisions.add(self.pipeline.frames, SHARED, "classes", f"learned {', '.join(map(repr, rows))}", None)

    def _note(self, camera: str | None, kind: str, reason: str) -> None:
        self._decisions.add(self.pipeline.frames, camera, kind, reason, self._registry.newest(camera).version.number)

    def _order(self, camera: str | None, forget: bool = False) -> None:
        forget = forget or (camera in self._orders and self._orders[camera].forget)
        self._orders[camera] = Order(camera, self._registry.newest(camera).version.weights, forget)


def _drain(queue: deque[Item]) -> list[Item]:
    return [queue.popleft() for _ in range(len(queue))]
