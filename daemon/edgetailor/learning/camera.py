"""One camera as the learner knows it. Everything here is quick, and runs as each frame is observed."""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from edgetailor.learning.buffers import Picture
from edgetailor.learning.detect.conditions import NOTHING, Learned
from edgetailor.learning.detect.detector import DriftDetector
from edgetailor.learning.health import Stuck
from edgetailor.learning.labels import Labels
from edgetailor.learning.settings import Settings
from edgetailor.messages import Decision
from edgetailor_models.bundle import Weights


class Camera:
    def __init__(
        self, name: str, detector: DriftDetector, settings: Settings, announce: Callable[[Decision], None]
    ) -> None:
        self.name, self.detector, self.labels = name, detector, Labels(settings)
        self.published = NOTHING  # what the registry was last given, or last said that it serves
        self.is_unfiled = False  # `published` came from outside, and its condition is not known yet
        self.needs_check = False  # which weights suit the frames now is in question
        self.labels_waiting = False
        self.epoch = 0  # a job that began in an earlier one is void
        self.revision = 0
        self.frames = self.usable_frames = 0
        self.latest: deque[Picture] = deque(maxlen=settings.audit_pictures)  # frames, repeats included
        self.disagreement, self._last_decision = 0.0, ""
        self._announce, self._stuck, self._is_suspended = announce, Stuck(), False
        self._withdrawn: set[int] = set()  # since weights were last published

    @property
    def is_suspended(self) -> bool:
        return (self._is_suspended or self.detector.looks_like_source) and bool(self.published.weights)

    def observe(self, frame: Picture, blank: bool, outline: np.ndarray, contrast: float) -> None:
        """Detect, and buffer."""
        self.frames += 1
        self._stuck.blank_frames = self._stuck.blank_frames + 1 if blank else 0
        if blank or (self.latest and np.array_equal(frame.frame, self.latest[-1].frame)):
            return  # a covered lens, noise, or a frozen picture
        self.usable_frames += 1
        self.latest.append(frame)
        detector, condition, named = self.detector, self.detector.condition, self.detector.named
        was_identifying = detector.is_identifying
        detector.observe(frame, outline, contrast)
        if self.usable_frames == self.latest.maxlen and detector.condition is condition:
            detector.resume(list(self.latest))
        self._stuck.observe(frame, is_new=bool(detector.recent) and detector.recent[-1] is frame)
        if detector.condition is not condition:
            self.changed_condition(is_new=detector.named > named)
        elif was_identifying and not detector.is_identifying and not self.published.weights:
            self.needs_check |= bool(condition.learned.weights)

    def changed_condition(self, is_new: bool) -> None:
        self.decide("drift" if is_new else "recalled", f"the frames now fit '{self.detector.condition.name}'")
        self.is_unfiled, self.labels_waiting = False, bool(self.labels.by_id)
        self._question_weights(suspend=True)

    def correct(self, picture: Picture) -> None:
        earlier = self.labels.by_id.get(picture.frame_id)
        if earlier and earlier.class_id != picture.class_id:
            self.withdraw(picture.frame_id)
        if self.is_unfiled and not self.frames:  # nobody knows which labels weights from outside have seen
            self.published = replace(self.published, taught_by=self.published.taught_by | {picture.frame_id})
        learned = [self.published, *(condition.learned for condition in self.detector.conditions)]
        self.labels.add(picture, has_taught=any(picture.frame_id in each.taught_by for each in learned))

    def withdraw(self, frame_id: int) -> None:
        """Every condition that the label taught drops what labels can reach, and learns that again without it."""
        self.labels.remove(frame_id)
        self.epoch += 1
        self.revision += 1
        for condition in self.detector.conditions:
            if frame_id in condition.learned.taught_by:
                condition.learned, condition.taught_on = condition.learned.without_labels(), 0
        self._withdrawn.add(frame_id)

    @property
    def serves_withdrawn_label(self) -> bool:
        return not self._withdrawn.isdisjoint(self.published.taught_by)

    def unlearn(self) -> None:
        self.publish(self.published.without_labels(), "rolled back", "a label was taken back")
        self.labels_waiting = True
        self._question_weights(suspend=False)

    def take_over(self, weights: Weights) -> None:
        """These are being served: after a restart, from a seed, or on an operator's word."""
        known = (each.learned for each in self.detector.conditions if _are_equal(each.learned.weights, weights))
        own = self.detector.condition.learned
        self.published = next(known, Learned(weights, frozenset({*self.labels.by_id, *self._withdrawn})))
        self.is_unfiled = bool(weights) and self.published is not own
        if not weights:
            self.published = self.detector.condition.learned = NOTHING
        self._is_suspended = False
        self._question_weights(suspend=False)

    def publish(self, learned: Learned, kind: str, reason: str) -> None:
        changed = not _are_equal(learned.weights, self.published.weights)
        self.published, self._withdrawn = learned, self._withdrawn & learned.taught_by
        if changed:
            self.disagreement *= bool(learned.weights)
            self.decide(kind, reason, learned.weights)

    def shed(self) -> None:
        if self.detector.forget_oldest():
            self.decide("forgot", "memory is short, so the condition that was seen longest ago is dropped")
        else:
            self.detector.stay.halve()
            self.detector.scenes.visitors.clear()

    def settle(self) -> None:
        self.needs_check = self._is_suspended = False

    def decide(self, kind: str, reason: str, weights: Weights | None = None) -> None:
        self._last_decision, self.revision = f"{kind}: {reason}", self.revision + 1
        self._announce(Decision(self.name, kind, reason, weights))

    def status(self, classes: list[str]) -> dict[str, Any]:
        condition = self.detector.condition
        early = "too early to say whether adapting helps"
        health = {
            "trusted": None,
            "health": early if self.detector.has_drifted else "no drift has been seen",
        }
        return {
            "condition": condition.name,
            "buffer": self.detector.stay.buffer.counts(),
            "ignored_frames": self.frames - self.usable_frames,
            "disagreement": self.disagreement,
            "last_decision": self._last_decision or None,
            **(health | condition.health | self._stuck.status(classes) | self.labels.status()),
        }

    def state_dict(self) -> tuple[dict[str, Any], dict[str, Any]]:
        frames = self.detector.stay.state_dict() | {"condition": self.detector.condition.name}
        return self.detector.state_dict() | {"scores": self.labels.state_dict()}, frames

    def load_state_dict(self, state: dict[str, Any], frames: dict[str, Any] | None, label_ids: Collection[int]) -> None:
        self.detector.load_state_dict(state)
        self.labels.load_state_dict(state["scores"])
        if frames and frames["condition"] == self.detector.condition.name:
            self.detector.stay.load_state_dict(frames)
        taught = (condition.learned.taught_by for condition in self.detector.conditions)
        for frame_id in self.labels.ids().union(*taught).difference(label_ids):
            self.withdraw(frame_id)
        self.labels_waiting = self.needs_check = True

    def _question_weights(self, suspend: bool) -> None:
        self.needs_check, self._is_suspended = True, self._is_suspended or suspend
        self.epoch += 1


def _are_equal(ours: Weights, theirs: Weights) -> bool:
    same = (ours[name] is theirs[name] or np.array_equal(ours[name], theirs[name]) for name in ours)
    return ours.keys() == theirs.keys() and all(same)
