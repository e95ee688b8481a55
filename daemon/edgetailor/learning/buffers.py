"""The tail-class buffer."""

from collections import deque

import numpy as np


class TailBuffer:
    """Frames by class, bounded in total. When it is full the largest class gives way, so rare ones are kept longest."""

    def __init__(self, capacity: int, classes: int) -> None:
        self._capacity = capacity
        self._by_class: list[deque[np.ndarray]] = [deque() for _ in range(classes)]
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def add(self, frame: np.ndarray, class_id: int) -> None:
        own = self._by_class[class_id]
        own.append(frame)
        if self._size < self._capacity:
            self._size += 1
        else:
            largest = max(self._by_class, key=len)
            (own if len(own) == len(largest) > 1 else largest).popleft()

    def counts(self) -> list[int]:
        return [len(frames) for frames in self._by_class]

    def contents(self) -> tuple[np.ndarray, np.ndarray]:
        """Frames and their classes. The buffer must not be empty."""
        frames = np.stack([frame for frames in self._by_class for frame in frames])
        return frames, np.repeat(np.arange(len(self._by_class)), self.counts())
