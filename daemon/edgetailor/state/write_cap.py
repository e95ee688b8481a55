"""Spares the flash: no hour's writes pass the cap."""

import threading
from collections import deque

HOUR = 3600.0
# Shares of max_write_mb_per_hour. Events' rows have theirs to themselves; what snapshots don't use, weights may.
ROWS_SHARE, SNAPSHOTS_SHARE = 0.1, 0.4
BURST_SHARE = 0.75  # of the cap; a camera that has used this much spreads the rest over the hour


class WriteCap:
    def __init__(self, bytes_an_hour: float) -> None:
        self.bytes_an_hour = bytes_an_hour
        self._writes: deque[tuple[float, str | None, int]] = deque()
        self._total, self._lock = 0, threading.RLock()

    def share_used(self, now: float) -> float:
        with self._lock:
            while self._writes and self._writes[0][0] <= now - HOUR:
                self._total -= self._writes.popleft()[2]
        return self._total / self.bytes_an_hour

    def affords(self, camera: str | None, size: int, now: float) -> bool:
        if self.share_used(now) + size / self.bytes_an_hour > 1:
            return False
        own = [(moment, written) for moment, name, written in self._writes.copy() if name == camera]
        in_burst = size + sum(written for _, written in own) <= BURST_SHARE * self.bytes_an_hour
        return not own or in_burst or now - own[-1][0] >= HOUR * size / ((1 - BURST_SHARE) * self.bytes_an_hour)

    def record(self, camera: str | None, size: int, now: float) -> None:
        with self._lock:
            self._writes.append((now, camera, size))
            self._total += size
