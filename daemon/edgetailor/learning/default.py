"""The default method: each camera has a policy of its own, and they take turns at the one network."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from edgetailor.learning.adding import ClassAdder
from edgetailor.learning.buffers import Picture
from edgetailor.learning.camera import Camera
from edgetailor.learning.detect.detector import DriftDetector
from edgetailor.learning.detect.duplicates import Deduplicator
from edgetailor.learning.detect.profile import Profile
from edgetailor.learning.detect.spectra import Spectra
from edgetailor.learning.jobs import Job
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.policy import Policy
from edgetailor.learning.settings import Settings
from edgetailor.learning.stages.contract import Source, Stage
from edgetailor.learning.stages.order import STAGES
from edgetailor.learning.stages.rehearsal import layer_targets
from edgetailor.learning.stages.steps import STEPS
from edgetailor.messages import Correction, Decision, Exhibit, Order, Report, Sample
from edgetailor.state.parts import attach_weights
from edgetailor.state.records import unpack_record
from edgetailor_models.bundle import CONDITIONS, Bundle
from edgetailor_models.data.groups import group_lookalikes

MOST_AWAITED_CAMERAS = 64
REPLAY_AT_ONCE = 32
PICTURES_A_GROUP = 6


class DefaultMethod:
    def __init__(self, model: MeteredModel, settings: Settings, stages: Sequence[Stage] = STAGES) -> None:
        self.decisions: list[Decision] = []
        self._model, self._settings, self._stages = model, settings, stages
        self._spectra = spectra = Spectra(model.bundle.manifest.input)
        self._source, self.macs_a_frame = Source(model, spectra, settings), spectra.macs
        batches = np.array_split(model.replay.images, -(-len(model.replay.labels) // REPLAY_AT_ONCE))
        described = [(spectra.signatures(each), spectra.outlines(each)[0]) for each in map(spectra.transform, batches)]
        signatures, self._outlines = map(np.concatenate, zip(*described, strict=True))
        self._profile = Profile.of_source(signatures.reshape(len(signatures), -1), model.replay.labels)
        self._exported = _exported_state(model.bundle)
        self._policies: dict[str, Policy] = {}  # whoever has waited longest comes first
        self._jobs: dict[str, tuple[Job, int]] = {}  # with the camera's epoch when each began
        self._rounds_of_gone = 0
        self._adder = ClassAdder(self._source)
        self._adding: Job | None = None
        self._added: Collection[str] = ()

    def observe(self, samples: list[Sample], seconds: float) -> None:
        for policy in self._policies.values():
            policy.camera.detector.stay.seconds += seconds
        if not samples:
            return
        spectra = self._spectra
        coefficients = spectra.transform(np.stack([sample.frame for sample in samples]))
        signatures = spectra.signatures(coefficients)
        details = zip(signatures, *spectra.outlines(coefficients), strict=True)
        for sample, (signature, outline, contrast) in zip(samples, details, strict=True):
            picture = Picture(sample.frame, sample.class_id, sample.frame_id, sample.unknown, signature.flatten())
            self._camera(sample.camera).observe(picture, sample.blank, outline, float(contrast))

    def correct(self, correction: Correction) -> None:
        frame_id, name, frame, class_id, added, _ = correction
        self._adder.correct(correction)
        if class_id is None:
            if not added or frame_id in self._camera(name).labels.ids():
                self._camera(name).withdraw(frame_id)
        else:
            signature = self._spectra.signatures(self._spectra.transform(frame[None])).ravel()
            self._camera(name).correct(Picture(frame, class_id, frame_id, signature=signature))

    def obey(self, order: Order) -> None:
        if order.camera is None:
            return
        if order.forget and (old := self._drop(order.camera)):
            self._camera(order.camera).revision = old.revision + 1
            for picture in old.labels.by_id.values():
                self._camera(order.camera).correct(picture)
        self._camera(order.camera).take_over(order.weights)

    def keep_only(self, cameras: Collection[str], added: Collection[str]) -> None:
        """What was kept over a restart waits for its camera to come back."""
        self._added = added
        awaited = [name for name, policy in self._policies.items() if not policy.camera.frames][-MOST_AWAITED_CAMERAS:]
        for name in self._policies.keys() - {*cameras, *awaited}:
            self._drop(name)

    def next_job(self) -> Job | None:
        """Checks come first, even between another camera's tasks. Otherwise one job is finished before the next."""
        for name, (job, epoch) in list(self._jobs.items()):
            if epoch != self._policies[name].camera.epoch:
                job.is_cancelled = True
                del self._jobs[name]
        if not (self._jobs or self._adding):
            self._adding = self._adder.next_job([policy.camera for policy in self._policies.values()], self._added)
        for name, policy in self._policies.items():
            has_turn = policy.is_urgent or not (self._jobs or self._adding)
            if name not in self._jobs and has_turn and (new := policy.next_job()):
                self._jobs[name] = new, policy.camera.epoch
        return max((job for job, _ in self._jobs.values()), key=lambda job: job.urgent, default=self._adding)

    def shed(self) -> None:
        """Each call gives up more: caches, then conditions that were seen longest ago, then buffered pictures."""
        had_caches = layer_targets.cache_info().currsize
        layer_targets.cache_clear()
        for policy in self._policies.values():
            policy.drop_caches()
            if not had_caches:
                policy.camera.shed()

    def finish(self, job: Job) -> None:
        self._adding = None if job is self._adding else self._adding
        for name in [name for name, (own, _) in self._jobs.items() if own is job]:
            del self._jobs[name]
            self._policies[name] = self._policies.pop(name)

    def buffered(self, camera: str) -> list[Exhibit]:
        if camera not in self._policies:
            return []
        stay = self._policies[camera].camera.detector.stay
        strange = [each for each in stay.buffer.pictures() + stay.held_back.pictures() if each.unknown]
        strange = [picture for picture in strange if picture.is_taught] or strange
        looks = np.array([each.teacher_features if each.is_taught else each.signature for each in strange])
        groups = dict(zip(strange, group_lookalikes(looks, 1 + len(strange) // PICTURES_A_GROUP).tolist(), strict=True))
        return [
            Exhibit(Sample(each.frame_id, camera, each.frame, each.class_id, each.unknown), None, groups.get(each))
            for each in dict.fromkeys(stay.buffer.pictures() + strange)
        ]

    def report(self) -> Report:
        cameras, classes = [policy.camera for policy in self._policies.values()], self._model.bundle.manifest.classes
        status = {camera.name: camera.status(classes) for camera in cameras}
        buffers = [[0] * len(classes), *(each["buffer"] for each in status.values())]
        rounds = self._rounds_of_gone + sum(policy.rounds for policy in self._policies.values())
        added, self._adder.learned = self._adder.learned, None
        return Report(
            added=added,
            suspended=frozenset(camera.name for camera in cameras if camera.is_suspended),
            revisions={camera.name: camera.revision for camera in cameras if camera.frames or camera.revision},
            status={"steps": STEPS * rounds, "buffer": [sum(each) for each in zip(*buffers, strict=True)]},
            cameras=status,
        )

    def state_dict(self, camera: str | None) -> tuple[dict[str, Any], dict[str, Any]] | None:
        return self._policies[camera].camera.state_dict() if camera in self._policies else None

    def load_state_dict(self, state: dict[str, Any], frames: dict[str, Any] | None, label_ids: Collection[int]) -> None:
        if state["camera"] is not None:
            self._camera(state["camera"]).load_state_dict(state, frames, label_ids)

    def _camera(self, name: str) -> Camera:
        if name not in self._policies:
            detector = DriftDetector(self._profile, self._model.classes, Deduplicator(self._outlines), self._settings)
            camera = Camera(name, detector, self._settings, self.decisions.append)
            self._policies[name] = Policy(camera, self._source, self._stages)
            if self._exported:
                camera.load_state_dict(self._exported, None, ())
            if seed := self._model.bundle.seed:
                camera.take_over(seed)
        return self._policies[name].camera

    def _drop(self, name: str) -> Camera | None:
        if name in self._jobs:
            self._jobs.pop(name)[0].is_cancelled = True
        policy = self._policies.pop(name, None)
        self._rounds_of_gone += policy.rounds if policy else 0
        return policy.camera if policy else None


def _exported_state(bundle: Bundle) -> dict[str, Any] | None:
    """The labels stayed behind on the other device, so none of them can be taken back here."""
    if CONDITIONS not in bundle.manifest.sha256:
        return None
    record = unpack_record(bundle.read(CONDITIONS))
    state = attach_weights(record["state"], record["parts"].__getitem__)
    return state | {"scores": [], "conditions": [each | {"taught_by": []} for each in state["conditions"]]}
