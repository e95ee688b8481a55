"""What to do next for one camera. `learn` is a round: from the buffer, through the stages and the guard, to serving."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgetailor.learning.background import look_at_background, scene_pictures
from edgetailor.learning.buffers import Picture
from edgetailor.learning.camera import Camera
from edgetailor.learning.detect.conditions import NOTHING, Learned
from edgetailor.learning.guard import Guard, Validation
from edgetailor.learning.health import verdict
from edgetailor.learning.jobs import Job, Steps, compute
from edgetailor.learning.settings import Rehearsal
from edgetailor.learning.stages.adjustment import logit_offsets, shifted
from edgetailor.learning.stages.contract import Candidate, Round, Source, Stage
from edgetailor.learning.teaching import show_teacher
from edgetailor_models.bundle import split_weights

OFFSETS_STEP = 0.5  # a smaller change in the class mix isn't worth a version


class Policy:
    def __init__(self, camera: Camera, source: Source, stages: Sequence[Stage]) -> None:
        self.camera, self._detector, self._source, self._stages = camera, camera.detector, source, stages
        self._model, self._settings = source.model, source.settings
        self._has_teacher = source.model.bundle.manifest.teacher is not None
        manifest = source.model.bundle.manifest
        self._rehearses = not (manifest.is_opaque or (self._has_teacher and manifest.hardened))
        self._keeps_backbone = not (self._rehearses or split_weights(source.model.bundle.seed)[0])
        self._rng = np.random.default_rng(0)
        self._last_round, self._last_epoch = Candidate(), -1  # what the next round of this stay can use again
        self._audit_interval, self._audited_at, self._tended_at = self._settings.audit_intervals[0], 0, 0
        self.rounds = 0

    @property
    def is_urgent(self) -> bool:
        return self.camera.needs_check or self.camera.serves_withdrawn_label

    def drop_caches(self) -> None:
        self._last_round = Candidate()

    def next_job(self) -> Job | None:
        camera, detector, scene = self.camera, self._detector, self._detector.scenes.background
        if camera.serves_withdrawn_label:
            return Job(self._unlearn(), urgent=True)
        if camera.needs_check:
            has_frames = len(camera.latest) == camera.latest.maxlen or camera.is_suspended
            return Job(self._check(), urgent=True) if has_frames and camera.latest else self._scoring()
        if detector.is_identifying or not detector.recent:
            return self._scoring()
        if camera.is_unfiled and detector.stay.pictures >= max(self._settings.gradual_windows):
            return Job(self._check(), urgent=True)
        if camera.published.weights and camera.usable_frames - self._audited_at >= self._audit_interval:
            return Job(self._audit())
        if job := self._scoring():
            return job
        rested = camera.usable_frames - self._tended_at >= self._settings.tending_interval
        if scene and (not scene.looked_at or (camera.published.weights and rested and scene.strays > 1)):
            return Job(self._tend_background())
        if (rehearsal := self._rehearsal_due()) or self._teacher_has_news():
            return Job(self.learn(rehearsal))
        if camera.labels_waiting:
            return Job(self._learn_labels())
        return Job(self._show_teacher()) if self._wants_teacher() and detector.stay.for_teacher() else None

    def learn(self, rehearsal: Rehearsal | None) -> Steps[None]:
        camera, condition = self.camera, self._detector.condition
        taught_on = self._detector.stay.taught_so_far
        round = yield from self._gather(rehearsal)
        candidate = round.incumbent
        for stage in self._stages:
            candidate = yield from compute(stage, candidate, round)
        guard = round.head_guard if candidate.has_stepped else round.guard
        validation = yield from compute(guard.validate, candidate.weights)

        self.rounds += 1
        self._last_round, self._last_epoch = candidate, camera.epoch
        condition.taught_on = max(condition.taught_on, taught_on)
        if rehearsal:
            self._note_rehearsal(rehearsal, succeeded=bool(candidate.backbone))
        self._publish(candidate, round, validation)

    def _publish(self, candidate: Candidate, round: Round, validation: Validation) -> None:
        camera, before, incumbent = self.camera, self.camera.published, round.incumbent
        means = "; ".join(candidate.notes) or "the frames had nothing new to teach"
        is_lost = candidate.labels is not None and candidate.labels.trusted is False
        if candidate.weights and not validation.objection:
            labels = {picture.frame_id for picture in round.labelled} & camera.labels.by_id.keys()
            # Heads that were built upon still hold what they had learned.
            basis = before if incumbent.heads else NOTHING
            pictures = max(basis.pictures, len(round.pictures) * candidate.has_stepped)
            learned = Learned(candidate.weights, basis.taught_by | labels, candidate.logit_offsets, pictures)
            self._serve(learned, validation, "updated", means)
        elif (incumbent.backbone and not candidate.backbone) or (is_lost and before.pictures and not before.taught_by):
            self._serve(NOTHING, Validation(None), "rolled back", means)
        else:
            camera.decide("refused", f"{means}: {validation.objection}" if validation.objection else means)
        if not (validation.objection and camera.published.weights):
            self._detector.condition.health = verdict(candidate.labels, validation, bool(camera.published.weights))

    def _gather(self, rehearsal: Rehearsal | None) -> Steps[Round]:
        detector, settings, stay = self._detector, self._settings, self._detector.stay
        yield from look_at_background(detector.scenes, self._model, self.camera.published.weights, settings)
        buffer, labelled = stay.buffer.pictures() or list(detector.recent), self._labelled()
        guard = Guard(self._model, settings, stay.held_back.pictures() or buffer, labelled, detector.doubt)
        pictures, head_guard = buffer, guard
        if len(stay.taught) >= settings.fewest_taught:
            # The teacher may lag behind the camera, so the heads have pictures and a guard of their own.
            yield from show_teacher(self._model, labelled)
            pictures = stay.taught.pictures()
            pictures = [pictures[index] for index in self._rng.permutation(len(pictures))]
            held = min(len(pictures) // 5, settings.held_back_capacity)
            pictures, head_guard = pictures[held:], guard.holding_back(pictures[:held])
        counts = detector.class_counts.copy()
        return Round(
            self._source,
            self._incumbent(),
            detector.has_drifted,
            rehearsal,
            buffer,
            guard,
            pictures,
            head_guard,
            labelled,
            counts,
            self._rng,
        )

    def _incumbent(self) -> Candidate:
        """Heads are fitted afresh, unless they were learned from more pictures than this stay has."""
        published, stay = self.camera.published, self._detector.stay
        backbone, heads = split_weights(published.weights)
        is_richer = heads and published.pictures > len(stay.taught if self._has_teacher else stay.buffer)
        last = self._last_round if self._last_epoch == self.camera.epoch else Candidate()
        same = backbone.keys() == last.backbone.keys() and all(last.backbone[n] is w for n, w in backbone.items())
        heads = shifted(self._model, heads, -published.logit_offsets) if is_richer else {}
        return Candidate(backbone, heads, replay=last.replay if same else None, warm_start=last.warm_start)

    def _rehearsal_due(self) -> Rehearsal | None:
        condition, pictures = self._detector.condition, self._detector.stay.pictures
        reached = [each for each in self._settings.rehearsals if pictures >= each.pictures]
        is_due = len(reached) > condition.rounds_done or pictures >= condition.retry_at
        return reached[-1] if self._rehearses and self._detector.has_drifted and reached and is_due else None

    def _note_rehearsal(self, rehearsal: Rehearsal, succeeded: bool) -> None:
        condition, stay, settings = self._detector.condition, self._detector.stay, self._settings
        counts, condition.rounds_done = stay.buffer.counts(), settings.rehearsals.index(rehearsal) + 1
        is_narrow = max(counts) / max(1, sum(counts)) >= settings.narrow_buffer + 1 / len(counts)
        again = rehearsal is settings.rehearsals[-1] and succeeded and is_narrow
        condition.retry_at = settings.retry_growth * stay.pictures if again else math.inf

    def _wants_teacher(self) -> bool:
        """Not in a condition that it saw enough of on an earlier stay."""
        condition, stay = self._detector.condition, self._detector.stay
        if not self._model.bundle.manifest.pretrained:
            # It only gives an opinion, and is slow to load, so each condition's rehearsals go first.
            is_due = self._has_teacher and stay.seconds >= self._settings.seconds_before_health
            return is_due and max(stay.taught_so_far, condition.taught_on) < self._settings.taught_for_health
        return self._has_teacher and (stay.taught_so_far > 0 or condition.taught_on < self._settings.taught_capacity)

    def _teacher_has_news(self) -> bool:
        settings, before, now = self._settings, self._detector.condition.taught_on, self._detector.stay.taught_so_far
        if before >= settings.taught_capacity:
            return now >= before + settings.tail_gain
        return now >= min(max(settings.fewest_taught, settings.taught_growth * before), settings.taught_capacity)

    def _show_teacher(self) -> Steps[None]:
        stay = self._detector.stay
        yield from show_teacher(self._model, pictures := stay.for_teacher())
        if self._keeps_backbone:  # so their features will never change, and are a seventh of their size
            yield from compute(Guard(self._model, self._settings, [], [], 0).features, {}, pictures)
            pictures = [replace(picture, frame=picture.frame[:0].copy()) for picture in pictures]
        stay.note_taught(pictures)

    def _labelled(self) -> list[Picture]:
        """A fixed camera's usual scene vouches for itself, unless an operator has had a say."""
        return self.camera.labels.here(self._detector) or scene_pictures(self._detector.scenes)

    def _validate(self, learned: Learned, count: int) -> Steps[Validation]:
        """On the newest pictures, or on the newest frames of a camera that has shown too few."""
        recent = list(self._detector.recent)[-count:]
        latest = list(self.camera.latest)
        pictures = recent if len(recent) >= self._settings.pictures_to_identify else latest
        if not self.camera.needs_check:  # a fixed camera's repeats are most of its answers
            pictures = list(dict.fromkeys([*pictures, *latest[::2]]))
        guard = Guard(self._model, self._settings, pictures, self._labelled(), self._detector.doubt)
        backbone, heads = split_weights(learned.weights)
        if heads and self._has_teacher and self._model.bundle.manifest.pretrained:
            # The teacher is slow, and has a say only where the answers differ.
            ours = yield from compute(guard.read, learned.weights, pictures)
            plain = yield from compute(guard.read, backbone, pictures)
            disputed = [pictures[index] for index in np.flatnonzero(ours.answers != plain.answers)]
            yield from show_teacher(self._model, disputed or pictures[-1:])
        return (yield from compute(guard.validate, learned.weights))

    def _check(self) -> Steps[None]:
        """Which weights suit the condition that the frames fit now?"""
        camera, detector, condition = self.camera, self._detector, self._detector.condition
        is_source_confirmed = not detector.has_drifted and detector.stay.pictures >= max(self._settings.gradual_windows)
        # A condition with nothing of its own keeps what is live for now. But a backbone was learned under drift.
        may_keep = camera.is_unfiled or (detector.has_drifted and not condition.rounds_done + condition.taught_on)
        may_keep &= not (is_source_confirmed and split_weights(camera.published.weights)[0])
        objection = f"'{condition.name}' has no weights of its own"
        for learned in [camera.published] * may_keep + [condition.learned]:
            if learned.weights:
                validation = yield from self._validate(learned, self._settings.pictures_to_identify)
                if validation.objection is None:
                    camera.is_unfiled &= learned is camera.published and not (
                        detector.has_drifted or is_source_confirmed
                    )
                    self._serve(learned, validation, "restored", f"the weights kept for '{condition.name}'")
                    return camera.settle()
                objection = validation.objection
        camera.is_unfiled = False
        camera.publish(NOTHING, "rolled back", objection)
        camera.settle()
        if detector.is_identifying:  # the frames may be another condition's, and then say nothing against this one's
            return
        if condition.learned.weights and detector.has_drifted and len(detector.recent) > 1:
            detector.start_new_condition()  # a look-alike: what was learned for the real one stays
            camera.changed_condition(is_new=True)
        elif condition.learned.weights:
            condition.forget()

    def _unlearn(self) -> Steps[None]:
        """A job, though it computes nothing, so that a pause holds it back."""
        self.camera.unlearn()
        yield from ()

    def _audit(self) -> Steps[None]:
        camera, settings, published = self.camera, self._settings, self.camera.published
        self._audited_at = camera.usable_frames
        self._audit_interval = min(2 * self._audit_interval, settings.audit_intervals[1])
        validation = yield from self._validate(published, settings.audit_pictures)
        if validation.objection:  # among the audits of a sound version, a few fail by chance
            validation = yield from self._validate(published, 3 * settings.audit_pictures)
        camera.disagreement += (validation.disagreement - camera.disagreement) / 2
        offsets = logit_offsets(self._detector.class_counts, settings.logit_adjustment)
        if validation.objection:
            self._detector.condition.forget()
            self._serve(NOTHING, validation, "rolled back", validation.objection)
        elif np.any(published.logit_offsets) and np.ptp(offsets - published.logit_offsets) > OFFSETS_STEP:
            weights = shifted(self._model, published.weights, offsets - published.logit_offsets)
            self._serve(
                replace(published, weights=weights, logit_offsets=offsets), validation, "updated", "a new class mix"
            )

    def _scoring(self) -> Job | None:
        return Job(self._score_labels()) if self.camera.labels.unscored else None

    def _score_labels(self) -> Steps[None]:
        """Each label tests both models before it teaches, so the accuracy in `status` is on unseen frames."""
        camera, labels = self.camera, self.camera.labels
        pictures = [labels.by_id[frame_id] for frame_id in sorted(labels.unscored)]
        guard, conditions = Guard(self._model, self._settings, [], [], 0), self._detector.likeliest(pictures)
        for condition in dict.fromkeys(conditions):
            own = [picture for picture, each in zip(pictures, conditions, strict=True) if each is condition]
            learned = camera.published if condition is self._detector.condition else condition.learned
            adapted = yield from compute(guard.read, learned.weights, own)
            frozen = yield from compute(guard.read, {}, own)
            for picture, ours, theirs in zip(own, adapted.answers.tolist(), frozen.answers.tolist(), strict=True):
                labels.score(picture, ours, theirs, bool(learned.taught_by))
                camera.labels_waiting |= ours != picture.class_id
        camera.revision += 1

    def _learn_labels(self) -> Steps[None]:
        """Last night's frames are labelled by day, and can teach only once it is night again."""
        camera = self.camera
        known = set(camera.labels.by_id)
        if {picture.frame_id for picture in camera.labels.here(self._detector)} - camera.published.taught_by:
            yield from self.learn(None)
        camera.labels_waiting = bool(camera.labels.by_id.keys() - known)

    def _tend_background(self) -> Steps[None]:
        """The usual scene is most of a fixed camera's frames, so a wrong answer for it earns a round."""
        scenes, weights = self._detector.scenes, self.camera.published.weights
        assert scenes.background is not None
        first_look, scenes.background.looked_at = not scenes.background.looked_at, True
        scenes.background.strays, self._tended_at = 0, self.camera.usable_frames
        yield from look_at_background(scenes, self._model, weights, self._settings)
        if not first_look and (pictures := scene_pictures(scenes)) and not self.camera.labels.here(self._detector):
            reading = yield from compute(Guard(self._model, self._settings, [], [], 0).read, weights, pictures)
            if np.any(reading.answers != pictures[0].class_id):
                yield from self.learn(None)

    def _serve(self, learned: Learned, validation: Validation, kind: str, reason: str) -> None:
        camera = self.camera
        self._audit_interval, self._audited_at = self._settings.audit_intervals[0], camera.usable_frames
        camera.is_unfiled &= kind == "restored"
        if not camera.is_unfiled:
            self._detector.condition.learned = learned
        camera.disagreement = validation.disagreement
        camera.publish(learned, kind, reason)
