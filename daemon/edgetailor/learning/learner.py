"""The learner, with no clock or socket: it observes deliveries, offers jobs, and reports."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, Protocol

import torch
from threadpoolctl import threadpool_limits

from edgetailor.learning.default import DefaultMethod
from edgetailor.learning.jobs import Job
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.paper import PaperMethod
from edgetailor.learning.settings import Settings
from edgetailor.learning.shortlist import Shortlist
from edgetailor.messages import (
    Correction,
    Decision,
    Delivery,
    Exhibit,
    GalleryQuestion,
    Order,
    Question,
    Report,
    Sample,
    Snapshot,
)
from edgetailor.method import Method
from edgetailor.state.parts import detach_weights
from edgetailor_models.bundle import Bundle, Weights
from edgetailor_models.runtime.allocator import release_freed_memory
from edgetailor_models.runtime.devices import gpu_memory_mb

WATCHING_SHARE = 0.5  # of the allowance; past it, frames are skipped


class Adaptation(Protocol):
    """A method. Each camera's state goes by its name, and state that all cameras share by None."""

    decisions: list[Decision]  # the learner takes them away
    macs_a_frame: int  # to observe it

    def observe(self, samples: list[Sample], seconds: float) -> None: ...
    def correct(self, correction: Correction) -> None: ...
    def obey(self, order: Order) -> None: ...
    def keep_only(self, cameras: Collection[str], added: Collection[str]) -> None: ...
    def shed(self) -> None: ...
    def next_job(self) -> Job | None: ...
    def finish(self, job: Job) -> None: ...
    def buffered(self, camera: str) -> list[Exhibit]: ...
    def report(self) -> Report: ...
    def state_dict(self, camera: str | None) -> tuple[dict[str, Any], dict[str, Any]] | None: ...
    def load_state_dict(
        self, state: dict[str, Any], frames: dict[str, Any] | None, label_ids: Collection[int]
    ) -> None: ...


class Learner:
    def __init__(self, model: MeteredModel, adaptation: Adaptation) -> None:
        # One core leaves the others to serving, and makes a replay repeat exactly.
        torch.set_num_threads(1)
        threadpool_limits(1)
        self.model, self.adaptation = model, adaptation
        self._shortlists: defaultdict[str, Shortlist] = defaultdict(Shortlist)
        self._paused, self._watching_macs, self._started = False, 0, time.process_time()

    @classmethod
    def for_method(cls, method: Method, bundle: Bundle, cuda: bool = False) -> "Learner":
        model = MeteredModel(bundle, cuda)
        return cls(model, PaperMethod(model) if method is Method.PAPER else DefaultMethod(model, Settings()))

    def observe(self, delivery: Delivery) -> int:
        """It never runs the network, so it may be called while a task does. Returns its multiply-adds."""
        adaptation, self._paused = self.adaptation, delivery.paused
        affordable = min(WATCHING_SHARE * delivery.allowed_macs / max(1, adaptation.macs_a_frame), len(delivery.served))
        samples = [Sample.of(each, self.model.bundle.manifest.input) for each in delivery.served]
        samples = samples[-max(1, int(affordable)) :]
        for order in delivery.orders:
            adaptation.obey(order)
        for correction in delivery.corrections:
            adaptation.correct(correction)
        adaptation.observe(samples, delivery.seconds)
        for sample in samples:
            self._shortlists[sample.camera].offer(sample)
        for correction in delivery.corrections:
            self._shortlists[correction.camera].remove(correction.frame_id)
        adaptation.keep_only(delivery.cameras, delivery.added)
        if delivery.short_of_memory:
            adaptation.shed()
            release_freed_memory()
        for gone in self._shortlists.keys() - set(delivery.cameras):
            del self._shortlists[gone]
        self._watching_macs += (macs := len(samples) * adaptation.macs_a_frame)
        return macs

    def next_job(self) -> Job | None:
        """The job whose task should run now. The same one is given until `advance` is called for it."""
        return None if self._paused else self.adaptation.next_job()

    def advance(self, job: Job) -> None:
        self.adaptation.next_job()  # which cancels any job whose condition has ended
        if not job.advance():
            self.adaptation.finish(job)

    def report(self, questions: Iterable[Question] = ()) -> Report:
        working, report = self.next_job() is not None, self.adaptation.report()
        report.working, report.answers = working, [self._answer(question) for question in questions]
        report.decisions, self.adaptation.decisions[:] = list(self.adaptation.decisions), []
        spent = {"macs": self.model.macs + self._watching_macs, "cpu_seconds": time.process_time() - self._started}
        report.status |= spent | {"gpu_mb": gpu_memory_mb()}
        return report

    def load_state_dict(self, state: dict[str, Any], frames: dict[str, Any] | None, label_ids: Collection[int]) -> None:
        """`label_ids` are those that stand. Any other was taken back, perhaps after this state was saved."""
        self.adaptation.load_state_dict(state, frames, label_ids)

    def _answer(self, question: Question) -> list[Exhibit] | Snapshot | None:
        if isinstance(question, GalleryQuestion):
            camera, kind, limit = question
            exhibits = self._shortlists[camera].exhibits() if kind == "worth" else self.adaptation.buffered(camera)
            return [each for each in exhibits if kind != "unknown" or each.group is not None][:limit]
        if (found := self.adaptation.state_dict(question.camera)) is None:
            return None
        if question.with_frames:
            return Snapshot({}, {}, found[1])
        parts: dict[str, Weights] = {}
        state = detach_weights(found[0], parts)
        return Snapshot(state, {name: part for name, part in parts.items() if name not in question.stored_parts})
