"""A camera's pictures, and the tail-class buffer that keeps them."""

from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(eq=False, slots=True)
class Picture:
    frame: np.ndarray
    class_id: int  # as it was answered, or as an operator labelled it
    frame_id: int = -1
    unknown: bool = False
    signature: Any = None  # for the drift detector
    features: Any = None  # at each exit of the frozen model, once it has been run
    teacher_features: Any = None  # these two, once the teacher has seen it
    teacher_logits: Any = None

    def with_frame(self, frame: np.ndarray) -> "Picture":
        return Picture(frame, self.class_id, self.frame_id, self.unknown, self.signature)

    @property
    def is_taught(self) -> bool:
        return self.teacher_logits is not None


def frames_of(pictures: list[Picture]) -> np.ndarray:
    return np.stack([picture.frame for picture in pictures])


def classes_of(pictures: list[Picture]) -> np.ndarray:
    return np.array([picture.class_id for picture in pictures], np.int64)


class TailBuffer:
    """Pictures by class, bounded in total. When it is full the largest class gives way, so rare ones stay longest."""

    def __init__(self, capacity: int, classes: int) -> None:
        self._capacity = capacity
        self._by_class: list[deque[Picture]] = [deque() for _ in range(classes)]
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, picture: Picture) -> None:
        own = self._by_class[picture.class_id]
        own.append(picture)
        if self._size < self._capacity:
            self._size += 1
        else:
            largest = max(self._by_class, key=len)
            (own if len(own) == len(largest) > 1 else largest).popleft()

    def halve(self, least: int) -> None:
        self._capacity = min(self._capacity, max(least, self._size // 2))
        while self._size > self._capacity:
            max(self._by_class, key=len).popleft()
            self._size -= 1

    def discard(self, frame_id: int) -> None:
        self._by_class = [deque(each for each in own if each.frame_id != frame_id) for own in self._by_class]
        self._size = sum(self.counts())

    def counts(self) -> list[int]:
        return [len(own) for own in self._by_class]

    def pictures(self) -> list[Picture]:
        return [picture for own in self._by_class for picture in own]

    def state_dict(self) -> list[tuple[np.ndarray, int, int]]:
        return [(picture.frame, picture.class_id, picture.frame_id) for picture in self.pictures()]

    def load_state_dict(self, entries: list[tuple[np.ndarray, int, int]]) -> None:
        for entry in entries:
            self.add(Picture(*entry))
