"""The learner: takes in frames, and does one job at a time."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, Protocol

import torch
from threadpoolctl import threadpool_limits

from edgetailor.learning.default import DefaultMethod
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.paper import PaperMethod
from edgetailor.learning.shortlist import Shortlist
from edgetailor.learning.tailor import Parts
from edgetailor.messages import Correction, Delivery, Event, Exhibit, Order, Report, Sighting
from edgetailor.method import Method
from edgetailor.state.records import pack_record, unpack_record
from edgetailor_models.bundle import Bundle


class Adaptation(Protocol):
    def observe(self, sightings: list[Sighting]) -> None: ...
    def correct(self, correction: Correction) -> None: ...
    def obey(self, order: Order) -> None: ...
    def keep_only(self, cameras: Collection[str]) -> None: ...
    def has_work(self) -> bool: ...
    def work(self) -> list[Event]: ...
    def memory(self, camera: str | None, with_frames: bool) -> dict[str, Any] | None: ...
    def recall(self, camera: str | None, memory: dict[str, Any]) -> None: ...
    def buffered(self) -> list[Sighting]: ...
    def status(self) -> dict[str, Any]: ...
    def camera_status(self) -> dict[str, dict[str, Any]]: ...


class Learner:
    def __init__(self, model: MeteredModel, adaptation: Adaptation, keep_frames: bool = True) -> None:
        self._model, self._adaptation, self._keep_frames = model, adaptation, keep_frames
        self._shortlists: defaultdict[str, Shortlist] = defaultdict(Shortlist)

    @classmethod
    def for_method(
        cls,
        method: Method,
        bundle: Bundle,
        parts: Parts | None = None,
        cuda: bool = False,
        keep_frames: bool = True,
        pay: Callable[[float], None] | None = None,
    ) -> "Learner":
        # One core leaves the others to serving, and makes a replay repeat exactly.
        torch.set_num_threads(1)
        threadpool_limits(1)
        model = MeteredModel(bundle, cuda)
        adaptation = PaperMethod(model) if method is Method.PAPER else DefaultMethod(model, parts or Parts())
        if pay:
            model.pace(pay)
        return cls(model, adaptation, keep_frames)

    def step(self, delivery: Delivery) -> Report:
        started, spent, adaptation = time.process_time(), self._model.macs, self._adaptation
        for order in delivery.orders:
            adaptation.obey(order)
        sightings = [Sighting.of(served, self._model.bundle.manifest.input) for served in delivery.served]
        adaptation.observe(sightings)
        for sighting in sightings:
            self._shortlists[sighting.camera].offer(sighting)
        for correction in delivery.corrections:
            adaptation.correct(correction)
            self._shortlists[correction.camera].remove(correction.frame_id)
        adaptation.keep_only(delivery.cameras)
        for gone in self._shortlists.keys() - set(delivery.cameras):
            del self._shortlists[gone]

        asked = delivery.gallery_of or delivery.wanted_memories  # whoever asked shouldn't wait for a job
        events = adaptation.work() if delivery.may_work and not asked and adaptation.has_work() else []
        report = self.report()
        for camera in delivery.wanted_memories:
            if memory := adaptation.memory(camera, self._keep_frames):
                report.memories[camera] = pack_record({"camera": camera, **memory})
        if (shown := delivery.gallery_of) is not None:
            report.gallery = [Exhibit(sighting, None) for sighting in adaptation.buffered() if sighting.camera == shown]
            report.gallery += self._shortlists[shown].exhibits()
        report.events, report.macs, report.cpu_seconds = events, self._model.macs - spent, time.process_time() - started
        return report

    def recall(self, record: bytes) -> None:
        memory = unpack_record(record)
        self._adaptation.recall(memory["camera"], memory)

    def report(self) -> Report:
        adaptation = self._adaptation
        return Report(
            work_waiting=adaptation.has_work(), status=adaptation.status(), cameras=adaptation.camera_status()
        )
