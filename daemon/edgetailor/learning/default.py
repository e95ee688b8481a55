"""The default method: each camera is watched for drift, tailored to its condition, and guarded."""

from collections.abc import Collection
from typing import Any

import numpy as np

from edgetailor.learning.detect.detector import Tracker
from edgetailor.learning.detect.duplicates import Sample, Scenes
from edgetailor.learning.detect.profile import Profile
from edgetailor.learning.detect.spectra import Spectra
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.policy import Coach
from edgetailor.learning.tailor import Parts, Tailor
from edgetailor.messages import Correction, Event, Order, Sighting

MOST_AWAITED_CAMERAS = 64


class DefaultMethod:
    def __init__(self, model: MeteredModel, parts: Parts) -> None:
        self._model, self._parts = model, parts
        self._spectra = Spectra(model.bundle.manifest.input)
        coefficients = self._spectra.transform(model.replay.images)
        self._tailor = Tailor(model, self._spectra, coefficients, parts)
        signatures, self._outlines = self._spectra.signatures(coefficients), self._spectra.outlines(coefficients)[0]
        self._source = Profile.of_source(signatures.reshape(len(signatures), -1), model.replay.labels)
        self._coaches: dict[str, Coach] = {}

    def observe(self, sightings: list[Sighting]) -> None:
        if not sightings:
            return
        spectra = self._spectra
        coefficients = spectra.transform(np.stack([sighting.frame for sighting in sightings]))
        self._model.spend(len(sightings) * spectra.macs)
        signatures = spectra.signatures(coefficients)
        details = zip(signatures, spectra.has_structure(signatures), *spectra.outlines(coefficients), strict=True)
        for sighting, (signature, has_structure, outline, contrast) in zip(sightings, details, strict=True):
            sample = Sample(sighting.frame, signature.flatten(), sighting.class_id, sighting.unknown, sighting.frame_id)
            self._coach(sighting.camera).observe(sample, has_structure, outline, float(contrast))

    def correct(self, correction: Correction) -> None:
        frame_id, camera, frame, class_id = correction
        self._coach(camera).withdraw(frame_id)
        if class_id is not None:
            signature = self._spectra.signatures(self._spectra.transform(frame[None])).ravel()
            self._coach(camera).correct(Sample(frame, signature, class_id, frame_id=frame_id))

    def obey(self, order: Order) -> None:
        if order.camera is not None:
            if order.forget and (old := self._coaches.pop(order.camera, None)):
                for sample in old.tracker.labels.values():
                    self._coach(order.camera).correct(sample)
            self._coach(order.camera).take_over(order.weights)

    def memory(self, camera: str | None, with_frames: bool) -> dict[str, Any] | None:
        return self._coaches[camera].tracker.memory(with_frames) if camera in self._coaches else None

    def recall(self, camera: str | None, memory: dict[str, Any]) -> None:
        if camera is not None:
            self._coach(camera).recall(memory)

    def buffered(self) -> list[Sighting]:
        entries = ((name, *entry) for name, coach in self._coaches.items() for entry in coach.tracker.buffer.entries())
        return [Sighting(frame_id, name, frame, class_id) for name, frame, class_id, frame_id in entries]

    def keep_only(self, cameras: Collection[str]) -> None:
        """What was kept over a restart waits for its camera to come back."""
        awaited = [name for name, coach in self._coaches.items() if not coach.frames][-MOST_AWAITED_CAMERAS:]
        self._coaches = {name: coach for name, coach in self._coaches.items() if name in cameras or name in awaited}

    def has_work(self) -> bool:
        return any(coach.next_job() for coach in self._coaches.values())

    def work(self) -> list[Event]:
        """One job, for the camera that has waited longest."""
        name = next(name for name, coach in self._coaches.items() if coach.next_job())
        coach = self._coaches[name] = self._coaches.pop(name)
        return coach.work()

    def status(self) -> dict[str, Any]:
        counts = [coach.tracker.buffer.counts() for coach in self._coaches.values()]
        return {"steps": self._tailor.steps_taken, "buffer": np.sum([[0] * self._model.classes, *counts], 0).tolist()}

    def camera_status(self) -> dict[str, dict[str, Any]]:
        return {name: coach.status() for name, coach in self._coaches.items()}

    def _coach(self, name: str) -> Coach:
        if name not in self._coaches:
            tracker = Tracker(self._source, self._model.classes, Scenes(self._outlines), self._parts.tail_buffer)
            self._coaches[name] = Coach(name, tracker, self._tailor)
            if seed := self._model.bundle.seed:
                self._coaches[name].take_over(seed)
        return self._coaches[name]
