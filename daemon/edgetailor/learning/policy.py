"""Decides, for one camera, what to learn next and which weights serve it."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from edgetailor.learning.detect.detector import FRAMES_TO_IDENTIFY, Tracker
from edgetailor.learning.detect.duplicates import Sample
from edgetailor.learning.guard import Evidence, Guard, Ruling
from edgetailor.learning.stages.statistics import leaning_towards
from edgetailor.learning.stages.steps import Practice
from edgetailor.learning.tailor import ROUNDS, Tailor
from edgetailor.messages import Event
from edgetailor_models.bundle import Weights

# Credit is counted in forward passes. It bounds the cost of a camera whose condition never settles.
CREDIT_A_FRAME = 0.65
CREDIT_A_LABEL = 100.0
FIRST_CREDIT = 1000.0
MOST_CREDIT = 1500.0
AUDIT_FRAMES = 16
AUDIT_INTERVALS = (256, 1024)  # frames: the first, which doubles up to the last
TENDING_INTERVAL = 48
CLEARER_BY = 0.2
LEANING_STEP = 0.5
TROUBLED_SHARE = 0.2  # of frames unlike any class
REPLACE_WITHIN = 0.1
RETRY_GROWTH = 3
NARROW_BUFFER = 0.15  # one class fills more than this share, beyond its even part
SCORED_LABELS = 200


class Coach:
    def __init__(self, camera: str, tracker: Tracker, tailor: Tailor) -> None:
        self.tracker = tracker
        self.frames = 0
        self._camera, self._tailor, self._reader = camera, tailor, tailor.reader
        self._live: Weights = {}
        self._served_for = tracker.source
        self._credit = FIRST_CREDIT
        self._last_frame = b""
        self._ignored_frames = 0
        self._audit_interval, self._audited_at, self._tended_at = AUDIT_INTERVALS[0], 0, 0
        self._unscored: deque[Sample] = deque(maxlen=SCORED_LABELS)
        self._scored: deque[tuple[bool, bool]] = deque(maxlen=SCORED_LABELS)
        self._disagreement = 0.0
        self._last_decision: str | None = None
        self._events: list[Event] = []
        self._unvetted: list[np.ndarray] | None = None  # frames gathered to check weights that came from outside
        self._label_withdrawn = self._labels_waiting = False

    def observe(self, sample: Sample, has_structure: bool, outline: np.ndarray, contrast: float) -> None:
        self.frames += 1
        self._credit = min(self._credit + CREDIT_A_FRAME, MOST_CREDIT)
        previous, self._last_frame = self._last_frame, sample.frame.tobytes()
        if not has_structure or previous == self._last_frame:  # a covered lens, noise, or a frozen picture
            self._ignored_frames += 1
            return
        if self._unvetted is not None:
            self._unvetted = [*self._unvetted[1 - AUDIT_FRAMES :], sample.frame]
        if self.tracker.scenes.is_new(sample.frame, sample.class_id, outline, contrast):
            self.tracker.add(sample)
        else:
            self.tracker.follow_background()

    def correct(self, sample: Sample) -> None:
        self.tracker.label(sample)
        self._unscored.append(sample)
        self._credit = min(self._credit + CREDIT_A_LABEL, MOST_CREDIT)

    def withdraw(self, frame_id: int) -> None:
        waiting = [sample for sample in self._unscored if sample.frame_id != frame_id]
        had_taught = len(waiting) == len(self._unscored)
        self._label_withdrawn |= self.tracker.labels.pop(frame_id, None) is not None and had_taught
        self._unscored = deque(waiting, SCORED_LABELS)

    def take_over(self, weights: Weights) -> None:
        """These are being served: after a restart, from a seed, or on an operator's word."""
        condition = self._served_for = self.tracker.condition
        if not weights:
            condition.practice = None
        self._live = condition.weights = weights
        self._unvetted = [] if weights else None

    def recall(self, memory: dict[str, Any]) -> None:
        self.tracker.recall(memory)
        self._served_for, self._unvetted = self.tracker.condition, []

    def next_job(self) -> Callable[[], None] | None:
        tracker = self.tracker
        # Checks on what is live never wait for credit.
        if tracker.change and (tracker.is_settled or tracker.condition is tracker.source):
            return self._switch_condition
        if not tracker.is_settled:
            return None
        if self._unvetted is not None:
            return self._vet if len(self._unvetted) == AUDIT_FRAMES else None
        if self._label_withdrawn:
            return self._unlearn_label
        if self._live and self._usable_frames - self._audited_at >= self._audit_interval:
            return self._audit
        # The usual scene is most of a fixed camera's frames, so mending it comes first, and may borrow.
        if (scene := tracker.scenes.background) and self._credit > -MOST_CREDIT:
            rested = self._usable_frames - self._tended_at >= TENDING_INTERVAL
            drifted = tracker.condition is not tracker.source
            if not scene.looked_at or (drifted and rested and scene.strays > 1):
                return self._tend_background
        if self._credit < 0:
            return None
        if self._rounds_reached > tracker.condition.rounds_done or tracker.pictures >= tracker.condition.retry_at:
            return self._learn_condition
        if self._unscored:
            return self._learn_labels
        return self._learn_waiting_labels if self._labels_waiting else None

    def work(self) -> list[Event]:
        self._events, spent = [], self._tailor.passes_spent
        if job := self.next_job():
            job()
        self._credit -= self._tailor.passes_spent - spent
        return self._events

    def status(self) -> dict[str, Any]:
        adapted, frozen = np.mean(self._scored, 0).tolist() if self._scored else (None, None)
        return {
            "condition": self.tracker.condition.name,
            "buffer": self.tracker.buffer.counts(),
            "ignored_frames": self._ignored_frames,
            "disagreement": self._disagreement,
            "corrections": len(self.tracker.labels),
            "adapted_accuracy": adapted,
            "frozen_accuracy": frozen,
            "last_decision": self._last_decision,
        }

    @property
    def _usable_frames(self) -> int:
        return self.frames - self._ignored_frames

    @property
    def _rounds_reached(self) -> int:
        drifted = self.tracker.condition is not self.tracker.source
        return drifted * sum(self.tracker.pictures >= plan.pictures for plan in ROUNDS)

    def _switch_condition(self) -> None:
        condition, change, self.tracker.change = self.tracker.condition, self.tracker.change, None
        self._unvetted, self._labels_waiting = None, bool(self.tracker.labels)
        self._announce(change or "", f"the frames now fit the condition '{condition.name}'")
        # A new condition keeps what is live for now, if that is no worse than the frozen model.
        if change == "drift" and self._live:
            condition.inherit(self._served_for)
        weights = condition.weights if self.tracker.is_settled else {}
        if not weights:
            self._roll_back(f"'{condition.name}' has no weights of its own")
        elif objection := (ruling := self._hearing(FRAMES_TO_IDENTIFY).judge(weights, live=True)).objection:
            self._roll_back(objection)
            if change == "recalled":  # a look-alike: what was learned for the real one stays
                self.tracker.start_new_condition()
            else:
                condition.forget()
        else:
            self._serve(ruling, "restored", f"the weights kept for '{condition.name}'")

    def _vet(self) -> None:
        """On frames rather than pictures, since a fixed camera may show no new picture for hours."""
        frames, self._unvetted, condition = np.array(self._unvetted), None, self.tracker.condition
        if not condition.weights:
            self._roll_back(f"'{condition.name}' has no weights of its own")
            return
        _, labelled, labels, _ = self.tracker.evidence()
        ruling = Guard(self._reader, Evidence(frames, labelled, labels)).judge(condition.weights, live=True)
        if ruling.objection:
            self._roll_back(ruling.objection)
            condition.forget()
        else:
            self._serve(ruling, "restored", f"the weights kept for '{condition.name}'")

    def _unlearn_label(self) -> None:
        """Steps always start afresh from the labels in hand, so taking them again leaves no trace of the one gone."""
        self._label_withdrawn, condition, guard = False, self.tracker.condition, self._hearing()
        if self._live and (condition.practice or len(guard.evidence.labels)):
            ruling = self._finish(condition.practice or self._tailor.frozen_practice, guard)
            if not ruling.objection:
                self._adopt(ruling, "steps without a label that was taken back")
                return
        condition.weights = {}
        self._roll_back("a label was taken back")

    def _audit(self) -> None:
        condition = self.tracker.condition
        self._audited_at, self._audit_interval = self._usable_frames, min(2 * self._audit_interval, AUDIT_INTERVALS[1])
        guard = self._hearing(AUDIT_FRAMES)
        ruling = guard.judge(self._live, live=True)
        if ruling.objection:
            # Among the audits of a sound version, a few fail by chance. So hear it again, on more frames.
            ruling = self._hearing(3 * AUDIT_FRAMES).judge(self._live, live=True)
        self._disagreement += (ruling.disagreement - self._disagreement) / 2
        if ruling.objection:
            condition.forget()
            self._roll_back(ruling.objection)
        elif np.ptp(moved := self._leaning() - condition.leaning) > LEANING_STEP:
            self._adopt(guard.judge(self._tailor.lean(self._live, moved), live=True), "a new class mix")

    def _learn_condition(self) -> None:
        tracker, condition = self.tracker, self.tracker.condition
        condition.rounds_done = self._rounds_reached
        plan, frames = ROUNDS[condition.rounds_done - 1], tracker.buffer.contents()[0]
        last = plan is ROUNDS[-1]
        condition.retry_at = RETRY_GROWTH * tracker.pictures if last else math.inf
        source = f"on {len(frames)} buffered frames, round {condition.rounds_done}"
        practice = self._tailor.by_rehearsal(condition, frames, plan)
        if practice is None:
            self._announce("refused", f"rehearsal {source}: too little of any picture survives this condition")
            return
        if not (practice := self._tailor.with_centroids(practice, frames)).backbone:
            self._announce("refused", f"rehearsal {source}: it sees no more clearly than the frozen model")
            return
        guard = self._hearing(candidate=practice.backbone)
        means, ruling = "centroids" if practice.moves_only_centroids else "rehearsal", self._finish(practice, guard)
        troubled = (guard.frozen_lost if ruling.objection else ruling.lost) > TROUBLED_SHARE
        if last and troubled and self._tailor.parts.statistics:
            challenger = self._tailor.with_centroids(self._tailor.by_statistics(frames, plan), frames)
            challenge = self._finish(challenger, guard)
            if not challenger.moves_only_centroids and (not challenge.objection, challenge.gain) > (
                not ruling.objection,
                ruling.gain,
            ):
                means, practice, ruling = "statistics", challenger, challenge
        if ruling.gain > 0:
            condition.practice = practice
        self._contest(ruling, guard, f"{means} {source}", last)
        counts = tracker.buffer.counts()
        if not (troubled and ruling.objection) and max(counts) / sum(counts) < NARROW_BUFFER + 1 / len(counts):
            condition.retry_at = math.inf

    def _contest(self, ruling: Ruling, guard: Guard, means: str, last: bool) -> None:
        """Sets a round's weights against the live ones."""
        if self._live and last and ruling.objection:
            # What is live passed on a few frames. Now that there are enough, it must show its gain again.
            if objection := guard.judge(self._live).objection:
                self.tracker.condition.weights = {}
                self._roll_back(objection)
        elif self._live and not last and not ruling.objection:
            # An early round may know less than the weights that this condition inherited.
            current = guard.judge(self._live, live=True)
            if not current.objection and current.gain > ruling.gain + REPLACE_WITHIN:
                ruling = ruling._replace(objection="the live version fits the held-back frames better")
        self._adopt(ruling, means)

    def _learn_labels(self) -> None:
        """Each label tests both models before it teaches, so the accuracy in `status` is on unseen frames."""
        frames = np.stack([sample.frame for sample in self._unscored])
        labels = np.array([sample.class_id for sample in self._unscored])
        self._unscored.clear()
        adapted, frozen = ((self._reader.read(w, frames).answers == labels).tolist() for w in (self._live, {}))
        self._scored.extend(zip(adapted, frozen, strict=True))
        if not all(adapted):
            self._step_on_labels("labelled frames")

    def _learn_waiting_labels(self) -> None:
        """Last night's frames are labelled by day, and can teach only once it is night again."""
        self._labels_waiting = False
        if any(sample.frame_id > self.tracker.condition.newest_label for sample in self.tracker.labelled_here()):
            self._step_on_labels("labelled frames")

    def _tend_background(self) -> None:
        scene = self.tracker.scenes.background
        assert scene is not None
        first_look, scene.looked_at = not scene.looked_at, True
        scene.strays, self._tended_at = 0, self._usable_frames
        self._look_at_background()
        if first_look:
            return
        answers = self._reader.read(self._live, np.stack(scene.frames)).answers
        if scene.clearest and np.any(answers != scene.clearest.class_id) and not self.tracker.labelled_here():
            self._step_on_labels("frames of the camera's usual scene", AUDIT_FRAMES)

    def _step_on_labels(self, kind: str, newest: int = 0) -> None:
        if self._tailor.parts.steps and len(self.tracker.evidence().labels):
            self.tracker.condition.newest_label = max(self.tracker.labels, default=-1)
            guard = self._hearing(newest)
            ruling = self._finish(self.tracker.condition.practice or self._tailor.frozen_practice, guard)
            self._adopt(ruling, f"steps on {len(guard.evidence.labels)} {kind}")

    def _look_at_background(self, candidate: Weights | None = None) -> None:
        """The usual scene keeps the answer it got when it was seen best. A candidate must see it clearly better."""
        if (scene := self.tracker.scenes.background) is None:
            return
        viewers = [(self._live, 0.0)] if scene.forget_if_changed() and self._live else []
        for weights, handicap in [*viewers, ({}, 0.0), *([(candidate, CLEARER_BY)] if candidate else [])]:
            reading = self._reader.read(weights, np.stack(scene.frames))
            if not reading.unknown.all():
                scene.remember(float(reading.fit.mean()) - handicap, int(np.bincount(reading.answers).argmax()))

    def _hearing(self, newest: int = 0, candidate: Weights | None = None) -> Guard:
        self._look_at_background(candidate)
        return Guard(self._reader, self.tracker.evidence(newest), self._tailor.parts.guard)

    def _leaning(self) -> np.ndarray:
        return leaning_towards(self.tracker.class_counts) * self._tailor.parts.leaning

    def _finish(self, practice: Practice, guard: Guard) -> Ruling:
        weights = self._tailor.take_steps(practice, guard.evidence.labelled, guard.evidence.labels)
        # The fit is mostly of features, which centroids leave as they are. So they need only show no loss.
        return guard.judge(self._tailor.lean(weights, self._leaning()), live=practice.moves_only_centroids)

    def _adopt(self, ruling: Ruling, means: str) -> None:
        condition = self.tracker.condition
        if ruling.objection or self._tailor.has_collapsed(condition, ruling.weights):
            self._announce("refused", f"{means}: {ruling.objection or 'it has collapsed to one class'}")
            return
        condition.leaning = self._leaning()
        self._serve(ruling, "updated", means)

    def _serve(self, ruling: Ruling, kind: str, means: str) -> None:
        self._audit_interval, self._audited_at = AUDIT_INTERVALS[0], self._usable_frames
        self.tracker.condition.weights, self._disagreement = ruling.weights, ruling.disagreement
        self._served_for = self.tracker.condition
        if ruling.weights is not self._live:
            self._live = ruling.weights
            self._announce(kind, f"{means}; fit {ruling.gain:+.2f} against the frozen model's", self._live)

    def _roll_back(self, reason: str) -> None:
        if self._live:
            self._live, self._disagreement = {}, 0.0
            self._announce("rolled back", reason, {})

    def _announce(self, kind: str, reason: str, weights: Weights | None = None) -> None:
        self._last_decision = f"{kind}: {reason}"
        self._events.append(Event(self._camera, kind, reason, weights))
