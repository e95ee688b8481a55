"""The pictures kept from one unbroken stay in a condition."""

from typing import Any

import numpy as np

from edgetailor.learning.buffers import Picture, TailBuffer
from edgetailor.learning.settings import Settings


class Stay:
    def __init__(self, classes: int, settings: Settings) -> None:
        self.buffer = TailBuffer(settings.buffer_capacity, classes)
        self.held_back = TailBuffer(settings.held_back_capacity, classes)
        self.taught = TailBuffer(settings.taught_capacity, classes)
        self.pictures = self.taught_so_far = self._repeats = self._repeats_offered = 0
        self.seconds = 0.0
        self._settings, self._even_share = settings, settings.taught_capacity / classes
        self._last_answer = -1
        self._untaught = TailBuffer(settings.buffer_capacity, classes)

    def add(self, picture: Picture) -> None:
        (self.buffer if self.pictures % self._settings.hold_back_every else self.held_back).add(picture)
        self._untaught.add(picture)
        self.pictures, self._last_answer = self.pictures + 1, picture.class_id

    def add_repeat(self, frame: Picture) -> None:
        """The teacher needs some, or a fixed camera's usual scene would be the one thing that it never saw."""
        settings, answer_before, self._last_answer = self._settings, self._last_answer, frame.class_id
        self._repeats += 1
        is_minority = self._repeats_offered < self.pictures / 2 + settings.fewest_taught
        if frame.class_id != answer_before:  # behind a fence, say, outlines are alike whatever is in view
            self._untaught.add(frame)
        elif self._repeats >= settings.repeat_interval and is_minority:
            self._repeats, self._repeats_offered = 0, self._repeats_offered + 1
            self._untaught.add(frame)

    def for_teacher(self) -> list[Picture]:
        """The next to show it: those of the classes that it has seen least of. Once it has seen enough, only those."""
        seen, waiting = np.array(self.taught.counts()), self._untaught.counts()
        is_full = self.taught_so_far >= self._settings.taught_capacity
        room = np.maximum(0, self._even_share // 2 - seen) if is_full else waiting
        if not np.minimum(room, waiting).any():
            return []
        ranked: list[tuple[int, int, Picture]] = []
        taken = np.zeros_like(seen)
        for picture in reversed(self._untaught.pictures()):
            if taken[picture.class_id] < room[picture.class_id]:
                ranked.append((seen[picture.class_id] + taken[picture.class_id], len(ranked), picture))
                taken[picture.class_id] += 1
        return [picture for _, _, picture in sorted(ranked)[: self._settings.teacher_batch]]

    def note_taught(self, pictures: list[Picture]) -> None:
        for picture in pictures:
            self._untaught.discard(picture.frame_id)
            self.taught.add(picture)
        self.taught_so_far += len(pictures)

    def halve(self) -> None:
        for buffer in (self.buffer, self.held_back, self.taught, self._untaught):
            buffer.halve(2 * self._settings.fewest_taught)

    def state_dict(self) -> dict[str, Any]:
        return {"pictures": self.pictures, "buffers": [self.buffer.state_dict(), self.held_back.state_dict()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pictures = state["pictures"]
        for buffer, entries in zip((self.buffer, self.held_back), state["buffers"], strict=True):
            buffer.load_state_dict(entries)
            for picture in buffer.pictures():
                self._untaught.add(picture)
