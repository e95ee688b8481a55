"""One camera as the learner knows it: its condition, the conditions before, and the frames worth keeping."""

import math
from collections import deque
from typing import Any

import numpy as np

from edgetailor.learning.buffers import TailBuffer
from edgetailor.learning.conditions import Condition
from edgetailor.learning.detect.duplicates import Sample, Scenes
from edgetailor.learning.detect.profile import GRADUAL_WINDOWS, SUDDEN_WINDOW, Profile
from edgetailor.learning.guard import Evidence

REMEMBERED_CONDITIONS = 12
FRAMES_TO_IDENTIFY = 8
PROFILE_FRAMES = 256
BUFFER_CAPACITY = 96
HELD_BACK_CAPACITY = 48
HOLD_BACK_EVERY = 3
KEPT_LABELS = 256
LABELS_IN_USE = 96
SHORT_STAY = 160
DOUBT_A_DOUBLING = 0.25
SLACK_GROWTH = 1.5
SLACK_DECAY = 0.9995
MOST_SLACK = 6.0
MIX_MEMORY = 1500
CONTRAST_STEP = 0.4  # in log power: a fifth more or less light


class Tracker:
    def __init__(self, source: Profile, classes: int, scenes: Scenes, by_class: bool) -> None:
        self.source = self.condition = Condition("source", source)
        self.scenes = scenes
        self.labels: dict[int, Sample] = {}
        self.change: str | None = None  # what happened to the condition, until the method has dealt with it
        self._classes, self._by_class = classes, by_class
        self._remembered: deque[Condition] = deque(maxlen=REMEMBERED_CONDITIONS)
        self._named = 0
        self._recent: deque[Sample] = deque(maxlen=max(GRADUAL_WINDOWS))
        self._identifying = False
        self._slack = 1.0
        self.class_counts = np.zeros(classes)
        self._start_sampling([])

    @property
    def is_settled(self) -> bool:
        return bool(self._recent) and not self._identifying

    def add(self, sample: Sample) -> None:
        """Takes a picture that the camera hasn't shown lately."""
        self._recent.append(sample)
        self.scenes.note_visitor(sample)
        self._slack = max(1.0, self._slack * SLACK_DECAY)
        if self._identifying:
            if len(self._recent) == FRAMES_TO_IDENTIFY:
                self._identify([self.condition, self.source, *self._remembered])
            return
        signatures = self._recent_signatures()
        if self._has_left(signatures, SUDDEN_WINDOW):
            self._note_departure()
            # The window straddles the change, so only later frames can say what the new condition is.
            self._await_identification()
        elif window := next((size for size in GRADUAL_WINDOWS if self._has_left(signatures, size)), 0):
            self._note_departure()
            self._recent = deque(list(self._recent)[-window:], self._recent.maxlen)
            self._identify([known for known in (self.source, *self._remembered) if known is not self.condition])
        elif self._is_back_at_source(signatures):
            self._identify([self.source])
        else:
            self._keep(sample)

    def follow_background(self) -> None:
        """One scene shows a change of light long before varied frames can."""
        scene = self.scenes.background
        if self.scenes.background_jumped:
            # Visitors may be hours apart. Until they show the new condition, only the frozen model is safe.
            self.scenes.background_jumped = False
            self._await_identification()
            if self.condition is not self.source:
                self.condition, self.change = self.source, "recalled"
        if scene is None or self._identifying:
            return
        if scene.contrast_when_learned is None:
            scene.contrast_when_learned = scene.contrast
        # Without new pictures since the last time, there is nothing newer to learn from.
        if abs(scene.contrast - scene.contrast_when_learned) > CONTRAST_STEP and self._fresh >= FRAMES_TO_IDENTIFY:
            if self.condition is not self.source:
                self._remembered.remove(self.condition)
            self.start_new_condition()
            self._start_sampling(self.scenes.visitors_in_todays_light() or list(self._recent))

    def start_new_condition(self) -> None:
        self._identify([])

    def label(self, sample: Sample) -> None:
        self.labels[sample.frame_id] = sample
        if len(self.labels) > KEPT_LABELS:
            del self.labels[min(self.labels)]

    def labelled_here(self) -> list[Sample]:
        """The newest labelled frames that look more like this condition than like any other."""
        samples = list(self.labels.values())
        if not samples:
            return []
        known = [self.source, *self._remembered]
        signatures = np.stack([sample.signature for sample in samples])
        likeliest = np.argmax([condition.profile.log_likelihood(signatures) for condition in known], 0)
        here = [sample for sample, index in zip(samples, likeliest, strict=True) if known[index] is self.condition]
        return here[-LABELS_IN_USE:]

    def evidence(self, newest: int = 0) -> Evidence:
        """With `newest`, that many of the latest pictures stand in for the held-back buffer."""
        if newest or not self._held_back:
            held = np.array([sample.frame for sample in self._recent][-newest:])
        else:
            held = self._held_back.contents()[0]
        labelled = self.labelled_here()
        frames, labels = [sample.frame for sample in labelled], [sample.class_id for sample in labelled]
        # The usual scene vouches for itself, unless an operator has had a say.
        if (scene := self.scenes.background) and scene.clearest and not labelled:
            frames, labels = list(scene.frames), [scene.clearest.class_id] * len(scene.frames)
        return Evidence(held, np.array(frames), np.array(labels, np.int64), DOUBT_A_DOUBLING * math.log2(self._slack))

    def memory(self, with_frames: bool) -> dict[str, Any]:
        known = [self.source, *self._remembered]
        return {
            "conditions": [condition.memory() for condition in known],
            "current": known.index(self.condition),
            "named": self._named,
            "class_counts": self.class_counts,
            "pictures": self.pictures * with_frames,
            "buffers": [buffer.entries() if with_frames else [] for buffer in (self.buffer, self._held_back)],
        }

    def recall(self, memory: dict[str, Any]) -> None:
        known = [Condition.recalled(condition) for condition in memory["conditions"]]
        known[0].profile, self.source, self.condition = self.source.profile, known[0], known[memory["current"]]
        self._remembered.extend(known[1:])
        self._named, self.class_counts, self.pictures = memory["named"], memory["class_counts"], memory["pictures"]
        for buffer, entries in zip((self.buffer, self._held_back), memory["buffers"], strict=True):
            for entry in entries:
                buffer.add(*entry)

    def _await_identification(self) -> None:
        self._identifying = True
        self._recent.clear()
        self.scenes.visitors.clear()

    def _note_departure(self) -> None:
        """Frames that never settle are one broad condition, such as a drive at dusk, and not many narrow ones."""
        if self.condition is not self.source and self.pictures < SHORT_STAY:
            self._slack = min(self._slack * SLACK_GROWTH, MOST_SLACK)

    def _is_back_at_source(self, signatures: np.ndarray) -> bool:
        """A mild condition overlaps the source, so frames can return there without ever leaving it."""
        if self.condition is self.source or len(signatures) < max(GRADUAL_WINDOWS):
            return False
        source, current = self.source.profile, self.condition.profile
        return 2 * source.distance(signatures) < min(source.tolerance(len(signatures)), current.distance(signatures))

    def _has_left(self, signatures: np.ndarray, window: int) -> bool:
        return len(signatures) >= window and not self._fits(self.condition, signatures[-window:])

    def _fits(self, condition: Condition, signatures: np.ndarray) -> bool:
        limit = condition.profile.tolerance(len(signatures)) * (1 if condition is self.source else self._slack)
        return condition.profile.distance(signatures) <= limit

    def _recent_signatures(self) -> np.ndarray:
        return np.array([sample.signature for sample in self._recent])

    def _identify(self, known: list[Condition]) -> None:
        self._identifying = False
        signatures = self._recent_signatures()
        fitting = [condition for condition in known if self._fits(condition, signatures)]
        if self.condition in fitting:
            return
        self.condition.rehearsed = {}  # a copy of the weights that a remembered condition can do without
        if fitting:
            self.condition, self.change = min(fitting, key=lambda c: c.profile.distance(signatures)), "recalled"
        else:
            self._named += 1
            profile = self.source.profile.moved_to(signatures)
            self.condition, self.change = Condition(f"drift {self._named}", profile), "drift"
        if self.condition is not self.source:
            if fitting:
                self._remembered.remove(self.condition)
            self._remembered.append(self.condition)
        self._start_sampling(list(self._recent))

    def _start_sampling(self, samples: list[Sample]) -> None:
        self.buffer = TailBuffer(BUFFER_CAPACITY, self._classes)
        self._held_back = TailBuffer(HELD_BACK_CAPACITY, self._classes)
        self._signatures: list[np.ndarray] = []
        self.pictures = self._fresh = 0
        for sample in samples:
            self._keep(sample)
        self._fresh = 0
        if self.scenes.background:
            self.scenes.background.contrast_when_learned = None

    def _keep(self, sample: Sample) -> None:
        buffer = self.buffer if self.pictures % HOLD_BACK_EVERY else self._held_back
        buffer.add(sample.frame, sample.class_id if self._by_class else 0, sample.frame_id)
        self.pictures += 1
        if not sample.unknown:
            self.class_counts *= 1 - 1 / MIX_MEMORY
            self.class_counts[sample.class_id] += 1
        self._fresh += 1
        condition = self.condition
        if condition is not self.source and self.pictures <= PROFILE_FRAMES:
            self._signatures.append(sample.signature)
            if len(self._signatures) >= min(1.5 * condition.profile.frames, PROFILE_FRAMES) > condition.profile.frames:
                condition.profile = self.source.profile.moved_to(np.array(self._signatures))
