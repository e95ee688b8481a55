"""The default method: each camera is watched for drift, tailored to its condition, and guarded."""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgetailor.learning.drift import Profile
from edgetailor.learning.guard import Guard, Reader, Ruling
from edgetailor.learning.messages import Correction, Event, Sighting
from edgetailor.learning.spectra import Spectra
from edgetailor.learning.statistics import leaning_towards
from edgetailor.learning.steps import Practice
from edgetailor.learning.tailor import ROUNDS, Parts, Tailor
from edgetailor.learning.tracker import FRAMES_TO_IDENTIFY, Sample, Tracker
from edgetailor.learning.workbench import Workbench
from edgetailor_models.bundle import Weights

# Credit is counted in forward passes. It bounds the cost of a camera whose condition never settles.
CREDIT_A_FRAME = 0.8
CREDIT_A_LABEL = 100.0
FIRST_CREDIT = 600.0
MOST_CREDIT = 1500.0
AUDIT_FRAMES = 16
AUDIT_INTERVALS = (256, 2048)  # frames: the first, which doubles up to the last
TENDING_INTERVAL = 48
CLEARER_BY = 0.2
LEANING_STEP = 0.5
CHALLENGE_WHEN_LOST = 0.25
REPLACE_WITHIN = 0.1  # a later round has seen more, so it wins unless it fits clearly worse
EVIDENCE_WINDOW = 200


@dataclass
class Camera:
    name: str
    tracker: Tracker
    live: Weights = field(default_factory=dict)
    credit: float = FIRST_CREDIT
    audit_interval: int = AUDIT_INTERVALS[0]
    frames_since_audit: int = 0
    frames_since_tending: int = 0
    ignored_frames: int = 0
    unscored: deque[Correction] = field(default_factory=lambda: deque(maxlen=EVIDENCE_WINDOW))
    scored: deque[tuple[bool, bool]] = field(default_factory=lambda: deque(maxlen=EVIDENCE_WINDOW))
    disagreement: float = 0.0
    last_ruling: str | None = None


Job = Callable[[Camera], list[Event]]


class DefaultMethod:
    def __init__(self, bench: Workbench, parts: Parts) -> None:
        self._bench, self._parts = bench, parts
        self._spectra = Spectra(bench.bundle.manifest.input.size)
        self._reader = Reader(bench)
        self._tailor = Tailor(bench, self._spectra, self._reader, parts)
        signatures = self._spectra.signatures(self._spectra.transform(bench.replay.images))
        self._source = Profile.of_source(signatures.reshape(len(signatures), -1), bench.replay.labels)
        self._cameras: dict[str, Camera] = {}
        self._waiting_labels: dict[str, deque[Correction]] = {}

    def observe(self, sightings: list[Sighting]) -> None:
        if not sightings:
            return
        spectra = self._spectra
        coefficients = spectra.transform(np.stack([sighting.frame for sighting in sightings]))
        self._bench.macs += len(sightings) * spectra.macs
        signatures = spectra.signatures(coefficients)
        details = zip(signatures, spectra.has_structure(signatures), *spectra.outlines(coefficients), strict=True)
        for sighting, (signature, has_structure, outline, contrast) in zip(sightings, details, strict=True):
            camera = self._camera(sighting.camera)
            tracker = camera.tracker
            camera.credit = min(camera.credit + CREDIT_A_FRAME, MOST_CREDIT)
            if not has_structure:
                camera.ignored_frames += 1
                continue
            camera.frames_since_audit += 1
            camera.frames_since_tending += 1
            if tracker.scenes.is_new(sighting.frame, sighting.class_id, outline, float(contrast)):
                tracker.add(Sample(sighting.frame, signature.flatten(), sighting.class_id, sighting.unknown))
            else:
                tracker.follow_background()

    def correct(self, correction: Correction) -> None:
        camera = self._camera(correction.camera)
        signature = self._spectra.signatures(self._spectra.transform(correction.frame[None])).ravel()
        camera.tracker.label(correction.frame_id, Sample(correction.frame, signature, correction.class_id))
        camera.unscored.append(correction)
        camera.credit = min(camera.credit + CREDIT_A_LABEL, MOST_CREDIT)

    def keep_only(self, cameras: Collection[str]) -> None:
        self._cameras = {name: camera for name, camera in self._cameras.items() if name in cameras}

    def has_work(self) -> bool:
        return any(map(self._job_for, self._cameras.values()))

    def work(self) -> list[Event]:
        """One job, for the camera that has waited longest."""
        for camera in self._cameras.values():
            if job := self._job_for(camera):
                self._cameras[camera.name] = self._cameras.pop(camera.name)
                spent = self._bench.macs
                events = job(camera)
                camera.credit -= (self._bench.macs - spent) / self._bench.bundle.manifest.full_macs
                return events
        return []

    def status(self) -> dict[str, Any]:
        counts = [camera.tracker.buffer.counts() for camera in self._cameras.values()]
        return {"steps": self._tailor.steps_taken, "buffer": np.sum([[0] * self._bench.classes, *counts], 0).tolist()}

    def camera_status(self) -> dict[str, dict[str, Any]]:
        return {name: _describe(camera) for name, camera in self._cameras.items()}

    def _camera(self, name: str) -> Camera:
        if name not in self._cameras:
            outline_length = int(self._spectra.is_outline.sum())
            tracker = Tracker(self._source, len(self._bench.replay.labels), self._bench.classes, outline_length, self._parts.tail_buffer)
            self._cameras[name] = Camera(name, tracker)
        return self._cameras[name]

    def _job_for(self, camera: Camera) -> Job | None:
        tracker = camera.tracker
        if not tracker.is_settled or not tracker.has_pictures:
            return None
        # Checks on what is live never wait for credit.
        if tracker.change:
            return self._switch_condition
        if camera.live and camera.frames_since_audit >= camera.audit_interval:
            return self._audit
        if camera.credit < 0:
            return None
        if _due_round(tracker) is not None:
            return self._learn_condition
        scene = tracker.scenes.background
        if scene and (scene.clearest is None or (scene.strays > 1 and camera.frames_since_tending >= TENDING_INTERVAL)):
            return self._tend_background
        return self._learn_labels if camera.unscored else None

    def _switch_condition(self, camera: Camera) -> list[Event]:
        tracker = camera.tracker
        kind, tracker.change = tracker.change or "", None
        condition = tracker.condition
        events = [Event(camera.name, kind, f"the frames now fit the condition '{condition.name}'")]
        # A new condition keeps what is live for now, if that still beats the frozen model.
        weights = condition.weights if kind == "recalled" else camera.live
        if weights:
            ruling = self._hearing(tracker, FRAMES_TO_IDENTIFY).judge(weights, live=True)
            if self._parts.guard and ruling.objection:
                condition.weights, condition.rounds_done = {}, 0
                return events + self._serve_frozen(camera, ruling.objection)
            condition.weights = weights
            return events + self._serve(camera, ruling, "restored", f"the weights kept for '{condition.name}'")
        return events + self._serve_frozen(camera, f"'{condition.name}' has no weights of its own")

    def _audit(self, camera: Camera) -> list[Event]:
        tracker, condition = camera.tracker, camera.tracker.condition
        camera.frames_since_audit = 0
        camera.audit_interval = min(2 * camera.audit_interval, AUDIT_INTERVALS[1])
        guard = self._hearing(tracker, AUDIT_FRAMES)
        ruling = guard.judge(camera.live, live=True)
        camera.disagreement += (ruling.disagreement - camera.disagreement) / 2
        if ruling.objection and self._parts.guard:
            condition.weights, condition.rounds_done = {}, 0
            return self._serve_frozen(camera, ruling.objection)
        if condition.leaning is not None and np.ptp(moved := self._leaning(tracker) - condition.leaning) > LEANING_STEP:
            ruling = guard.judge(self._tailor.lean(camera.live, moved), live=True)
            if not ruling.objection:
                return self._adopt(camera, ruling, "a new class mix")
        return []

    def _learn_condition(self, camera: Camera) -> list[Event]:
        tracker, tailor, parts = camera.tracker, self._tailor, self._parts
        condition, number = tracker.condition, _due_round(tracker) or 0
        condition.rounds_done = number + 1
        frames = tracker.buffer.contents()[0]
        practice = tailor.by_rehearsal(condition, frames, number) if parts.rehearsal else tailor.by_statistics(frames)
        self._look_at_background(tracker, practice.backbone)
        guard = self._hearing(tracker)
        ruling, means = self._finish(tracker, practice, guard), "rehearsal" if parts.rehearsal else "statistics"
        doubtful = ruling.objection or ruling.lost > CHALLENGE_WHEN_LOST
        if doubtful and ROUNDS[number].statistics_rate and parts.statistics and parts.rehearsal:
            challenger = tailor.by_statistics(frames)
            challenge = self._finish(tracker, challenger, guard)
            if (not challenge.objection, challenge.gain) > (not ruling.objection, ruling.gain):
                ruling, practice, means = challenge, challenger, "statistics"
        if ruling.gain > 0:
            condition.practice = practice
        if camera.live and not ruling.objection:
            current = guard.judge(camera.live, live=True)
            if not current.objection and current.gain > ruling.gain + REPLACE_WITHIN:
                ruling = ruling._replace(objection="the live version fits the held-back frames better")
        return self._adopt(camera, ruling, f"{means} on {len(frames)} buffered frames, round {number + 1}")

    def _learn_labels(self, camera: Camera) -> list[Event]:
        """Each label tests both models before it teaches, so the accuracy in `status` is on unseen frames."""
        frames = np.stack([correction.frame for correction in camera.unscored])
        labels = np.array([correction.class_id for correction in camera.unscored])
        camera.unscored.clear()
        adapted, frozen = ((self._reader.read(w, frames).answers == labels).tolist() for w in (camera.live, {}))
        camera.scored.extend(zip(adapted, frozen, strict=True))
        return [] if all(adapted) else self._step_on_labels(camera, "labelled frames")

    def _tend_background(self, camera: Camera) -> list[Event]:
        scene = camera.tracker.scenes.background
        assert scene is not None
        scene.strays, camera.frames_since_tending = 0, 0
        self._look_at_background(camera.tracker, {})
        answers = self._reader.read(camera.live, np.stack(scene.frames)).answers
        if scene.clearest is None or np.all(answers == scene.clearest.class_id):
            return []
        return self._step_on_labels(camera, "frames of the camera's usual scene")

    def _step_on_labels(self, camera: Camera, kind: str) -> list[Event]:
        tracker = camera.tracker
        if not self._parts.steps or not len(tracker.evidence().labels):
            return []
        guard = self._hearing(tracker)
        ruling = self._finish(tracker, tracker.condition.practice or self._tailor.frozen_practice, guard)
        return self._adopt(camera, ruling, f"steps on {len(guard.evidence.labels)} {kind}")

    def _look_at_background(self, tracker: Tracker, weights: Weights) -> None:
        """The usual scene keeps the answer it got when seen best. Adapted weights must see it clearly better."""
        if scene := tracker.scenes.background:
            reading = self._reader.read(weights, np.stack(scene.frames))
            fit = float(reading.fit.mean()) - (CLEARER_BY if weights else 0)
            scene.remember(fit, int(np.bincount(reading.answers).argmax()))

    def _hearing(self, tracker: Tracker, newest: int = 0) -> Guard:
        self._look_at_background(tracker, {})
        return Guard(self._reader, tracker.evidence(newest))

    def _leaning(self, tracker: Tracker) -> np.ndarray:
        return leaning_towards(tracker.class_counts) * self._parts.leaning

    def _finish(self, tracker: Tracker, practice: Practice, guard: Guard) -> Ruling:
        weights = self._tailor.finish(practice, guard.evidence.labelled, guard.evidence.labels)
        return guard.judge(self._tailor.lean(weights, self._leaning(tracker)))

    def _adopt(self, camera: Camera, ruling: Ruling, means: str) -> list[Event]:
        condition = camera.tracker.condition
        objection = ruling.objection if self._parts.guard else None
        if not objection and self._parts.guard and self._tailor.has_collapsed(condition, ruling.weights):
            objection = "it has collapsed to one class"
        if objection:
            camera.last_ruling = f"refused {means}: {objection}"
            return [Event(camera.name, "refused", f"{means}: {objection}")]
        condition.weights, condition.leaning = ruling.weights, self._leaning(camera.tracker)
        return self._serve(camera, ruling, "updated", means)

    def _serve(self, camera: Camera, ruling: Ruling, kind: str, means: str) -> list[Event]:
        camera.audit_interval, camera.frames_since_audit = AUDIT_INTERVALS[0], 0
        if ruling.weights is camera.live:
            return []
        camera.live, camera.disagreement = ruling.weights, ruling.disagreement
        reason = f"{means}; fit {ruling.gain:+.2f} against the frozen model's"
        camera.last_ruling = f"{kind}: {reason}"
        return [Event(camera.name, kind, reason, ruling.weights)]

    def _serve_frozen(self, camera: Camera, reason: str) -> list[Event]:
        if not camera.live:
            return []
        camera.live, camera.disagreement, camera.last_ruling = {}, 0.0, f"rolled back: {reason}"
        return [Event(camera.name, "rolled back", reason, {})]


def _due_round(tracker: Tracker) -> int | None:
    """The latest round that the camera has shown enough pictures for, unless it is done."""
    if tracker.condition is tracker.source:
        return None
    reached = sum(tracker.pictures >= plan.pictures for plan in ROUNDS)
    return reached - 1 if reached > tracker.condition.rounds_done else None


def _describe(camera: Camera) -> dict[str, Any]:
    adapted, frozen = np.mean(camera.scored, 0).tolist() if camera.scored else (None, None)
    return {
        "condition": camera.tracker.condition.name,
        "buffer": camera.tracker.buffer.counts(),
        "ignored_frames": camera.ignored_frames,
        "disagreement": camera.disagreement,
        "corrections": len(camera.tracker.labels),
        "adapted_accuracy": adapted,
        "frozen_accuracy": frozen,
        "last_ruling": camera.last_ruling,
    }
