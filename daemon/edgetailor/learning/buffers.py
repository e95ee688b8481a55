"""The tail-class buffer."""

from collections import deque
from typing import NamedTuple

import numpy as np


class Entry(NamedTuple):
    frame: np.ndarray
    class_id: int
    frame_id: int


class TailBuffer:
    """Frames by class, bounded in total. When it is full the largest class gives way, so rare ones are kept longest."""

    def __init__(self, capacity: int, classes: int) -> None:
        self._capacity = capacity
        self._by_class: list[deque[Entry]] = [deque() for _ in range(classes)]
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, frame: np.ndarray, class_id: int, frame_id: int = -1) -> None:
        own = self._by_class[class_id]
        own.append(Entry(frame, class_id, frame_id))
        if self._size < self._capacity:
            self._size += 1
        else:
            largest = max(self._by_class, key=len)
            (own if len(own) == len(largest) > 1 else largest).popleft()

    def discard(self, frame_id: int) -> None:
        self._by_class = [deque(entry for entry in own if entry.frame_id != frame_id) for own in self._by_class]
        self._size = sum(self.counts())

    def counts(self) -> list[int]:
        return [len(entries) for entries in self._by_class]

    def entries(self) -> list[Entry]:
        return [entry for entries in self._by_class for entry in entries]

    def contents(self) -> tuple[np.ndarray, np.ndarray]:
        """Frames and their classes. The buffer must not be empty."""
        frames, classes, _ = zip(*self.entries(), strict=True)
        return np.stack(frames), np.array(classes)
