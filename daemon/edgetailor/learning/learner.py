"""The learner: takes in frames, and does one job at a time when allowed."""

import time
from collections.abc import Collection
from typing import Any, Protocol

import torch
from threadpoolctl import threadpool_limits

from edgetailor.learning.default import DefaultMethod
from edgetailor.learning.messages import Correction, Delivery, Event, Report, Sighting
from edgetailor.learning.paper import PaperMethod
from edgetailor.learning.tailor import Parts
from edgetailor.learning.workbench import Workbench
from edgetailor.method import Method
from edgetailor_models.bundle import Bundle


class Adaptation(Protocol):
    def observe(self, sightings: list[Sighting]) -> None: ...
    def correct(self, correction: Correction) -> None: ...
    def keep_only(self, cameras: Collection[str]) -> None: ...
    def has_work(self) -> bool: ...
    def work(self) -> list[Event]: ...
    def status(self) -> dict[str, Any]: ...
    def camera_status(self) -> dict[str, dict[str, Any]]: ...


class Learner:
    def __init__(self, bench: Workbench, adaptation: Adaptation) -> None:
        self._bench, self._adaptation = bench, adaptation

    @classmethod
    def for_method(cls, method: Method, bundle: Bundle, parts: Parts | None = None) -> "Learner":
        # One core leaves the others to serving, and makes a replay repeat exactly.
        torch.set_num_threads(1)
        threadpool_limits(1)
        bench = Workbench(bundle)
        return cls(bench, PaperMethod(bench) if method is Method.PAPER else DefaultMethod(bench, parts or Parts()))

    def step(self, delivery: Delivery) -> Report:
        started, spent = time.process_time(), self._bench.macs
        self._adaptation.observe(delivery.sightings)
        for correction in delivery.corrections:
            self._adaptation.correct(correction)
        self._adaptation.keep_only(delivery.cameras)
        events = self._adaptation.work() if delivery.may_work and self._adaptation.has_work() else []
        report = self.report()
        report.events, report.macs, report.cpu_seconds = events, self._bench.macs - spent, time.process_time() - started
        return report

    def report(self) -> Report:
        adaptation = self._adaptation
        return Report(
            work_waiting=adaptation.has_work(), status=adaptation.status(), cameras=adaptation.camera_status()
        )
