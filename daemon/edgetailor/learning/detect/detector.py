"""Follows one camera from condition to condition."""

import math
from collections import deque
from typing import Any

import numpy as np

from edgetailor.learning.buffers import Picture
from edgetailor.learning.detect.conditions import Condition
from edgetailor.learning.detect.duplicates import Deduplicator
from edgetailor.learning.detect.profile import Profile
from edgetailor.learning.settings import Settings
from edgetailor.learning.stay import Stay


class DriftDetector:
    def __init__(self, source: Profile, classes: int, scenes: Deduplicator, settings: Settings) -> None:
        self.source = self.condition = Condition("source", source)
        self.scenes, self.class_counts = scenes, np.zeros(classes)
        self.recent: deque[Picture] = deque(maxlen=max(settings.gradual_windows))
        self.is_identifying = False  # between leaving one condition and knowing the next
        self.looks_like_source = False  # the newest frame, whatever the condition
        self._settings = settings
        self._remembered: deque[Condition] = deque(maxlen=settings.remembered_conditions)
        self.named, self._slack = 0, 1.0
        self._begin_stay([])

    @property
    def conditions(self) -> list[Condition]:
        return [self.source, *self._remembered]

    @property
    def has_drifted(self) -> bool:
        return self.condition is not self.source

    @property
    def doubt(self) -> float:
        """Frames that never settle say little about the next ones."""
        return self._settings.doubt * math.log2(self._slack)

    def observe(self, picture: Picture, outline: np.ndarray, contrast: float) -> None:
        if self.has_drifted:
            here, there = (
                each.profile.log_likelihood(picture.signature[None]) for each in (self.condition, self.source)
            )
            self.looks_like_source = bool(there - here > self._settings.source_odds)
        if self.scenes.is_new(picture, outline, contrast):
            self._add(picture)
        else:
            self._follow_background()
            if not (self.is_identifying or self.looks_like_source):
                self.stay.add_repeat(picture)
        self.looks_like_source &= self.has_drifted

    def likeliest(self, pictures: list[Picture]) -> list[Condition]:
        """For each picture on its own."""
        known, signatures = self.conditions, _signatures(pictures)
        return [known[index] for index in np.argmax([each.profile.log_likelihood(signatures) for each in known], 0)]

    def resume(self, frames: list[Picture]) -> None:
        """After a restart. A fixed camera may show no new picture for hours, so repeats must say where it is."""
        votes = self.likeliest(frames)
        if (winner := max(votes, key=votes.count)) is not self.condition and votes.count(self.condition) == 0:
            self._enter(winner)

    def start_new_condition(self) -> None:
        self._identify([])

    def forget_oldest(self) -> bool:
        """Of the conditions that hold weights. Returns whether there was one to spare."""
        spare = [each for each in self._remembered if each is not self.condition and each.learned.weights]
        if spare:
            self._remembered.remove(spare[0])
        return bool(spare)

    def state_dict(self) -> dict[str, Any]:
        return {
            "conditions": [condition.state_dict() for condition in self.conditions],
            "current": self.conditions.index(self.condition),
            "named": self.named,
            "class_counts": self.class_counts.copy(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        known = [Condition.from_state_dict(each, self.source.profile) for each in state["conditions"]]
        known[0].profile, self.source, self.condition = self.source.profile, known[0], known[state["current"]]
        self._remembered = deque(known[1:], self._remembered.maxlen)
        self.named, self.class_counts = state["named"], state["class_counts"].copy()

    def _add(self, picture: Picture) -> None:
        settings = self._settings
        self.recent.append(picture)
        self.scenes.note_visitor(picture)
        self._slack = max(1.0, self._slack * settings.slack_decay)
        if self.is_identifying:
            if len(self.recent) == settings.pictures_to_identify:
                self._identify([self.condition, *self.conditions])
            return
        signatures = _signatures(list(self.recent))
        if self._has_left(signatures, settings.sudden_window):
            self._note_departure()
            # The window straddles the change, so only later frames can say what the new condition is.
            self._await_identification()
        elif window := next((size for size in settings.gradual_windows if self._has_left(signatures, size)), 0):
            self._note_departure()
            self.recent = deque(list(self.recent)[-window:], self.recent.maxlen)
            self._identify([known for known in self.conditions if known is not self.condition])
        elif self._is_back_at_source(signatures):
            self._identify([self.source])
        elif not self.looks_like_source:
            self._keep(picture)

    def _follow_background(self) -> None:
        """One scene shows a change of light long before varied frames can."""
        scene = self.scenes.background
        if self.scenes.background_jumped:
            # Visitors may be hours apart. Until they show the new condition, only the frozen model is safe.
            self.scenes.background_jumped = False
            self._await_identification()
            if self.has_drifted:
                self._enter(self.source)
        if scene is None or self.is_identifying:
            return
        if scene.contrast_when_learned is None:
            scene.contrast_when_learned = scene.contrast
        # Without new pictures since the last time, there is nothing newer to learn from.
        moved = abs(scene.contrast - scene.contrast_when_learned) > self._settings.contrast_step
        if moved and self._fresh >= self._settings.pictures_to_identify:
            if self.has_drifted:
                self._remembered.remove(self.condition)
            self.start_new_condition()
            self._begin_stay(self.scenes.visitors_in_todays_light() or list(self.recent))

    def _await_identification(self) -> None:
        self.is_identifying = True
        self.recent.clear()
        self.scenes.visitors.clear()

    def _note_departure(self) -> None:
        """Frames that never settle are one broad condition, such as a drive at dusk, and not many narrow ones."""
        if self.has_drifted and self.stay.pictures < self._settings.short_stay:
            self._slack = min(self._slack * self._settings.slack_growth, self._settings.most_slack)

    def _is_back_at_source(self, signatures: np.ndarray) -> bool:
        """A mild condition overlaps the source, so frames can return there without ever leaving it."""
        if not self.has_drifted or len(signatures) != self.recent.maxlen:
            return False
        source, current = self.source.profile, self.condition.profile
        return 2 * source.distance(signatures) < min(source.tolerance(len(signatures)), current.distance(signatures))

    def _has_left(self, signatures: np.ndarray, window: int) -> bool:
        return len(signatures) >= window and not self._fits(self.condition, signatures[-window:])

    def _fits(self, condition: Condition, signatures: np.ndarray) -> bool:
        limit = condition.profile.tolerance(len(signatures)) * (1 if condition is self.source else self._slack)
        return condition.profile.distance(signatures) <= limit

    def _identify(self, known: list[Condition]) -> None:
        self.is_identifying, signatures = False, _signatures(list(self.recent))
        fitting = [condition for condition in known if self._fits(condition, signatures)]
        if not fitting:
            self.named += 1
            self._enter(Condition(f"drift {self.named}", self.source.profile.moved_to(signatures)))
        elif self.condition not in fitting:
            self._enter(min(fitting, key=lambda condition: condition.profile.distance(signatures)))

    def _enter(self, condition: Condition) -> None:
        self.condition, self.looks_like_source = condition, False
        if condition in self._remembered:
            self._remembered.remove(condition)
        if self.has_drifted:
            self._remembered.append(condition)
        self._begin_stay(list(self.recent))

    def _begin_stay(self, pictures: list[Picture]) -> None:
        self.stay, self._fresh = Stay(len(self.class_counts), self._settings), -len(pictures)
        self._signatures: list[np.ndarray] = []
        for picture in pictures:
            self._keep(picture)
        if self.scenes.background:
            self.scenes.background.contrast_when_learned = None

    def _keep(self, picture: Picture) -> None:
        self.stay.add(picture)
        self._fresh += 1
        if not picture.unknown:
            self.class_counts *= 1 - 1 / self._settings.mix_memory
            self.class_counts[picture.class_id] += 1
        condition, most = self.condition, self._settings.profile_pictures
        if self.has_drifted and self.stay.pictures <= most:
            self._signatures.append(picture.signature)
            if len(self._signatures) >= min(1.5 * condition.profile.frames, most) > condition.profile.frames:
                condition.profile = self.source.profile.moved_to(np.array(self._signatures))


def _signatures(pictures: list[Picture]) -> np.ndarray:
    return np.array([picture.signature for picture in pictures])
