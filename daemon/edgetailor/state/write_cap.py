"""Spares the flash: no hour's writes pass the cap."""

from collections import deque

HOUR = 3600.0
BURST_SHARE = 0.75  # of the cap; a camera that has used this much spreads the rest over the hour


class WriteCap:
    def __init__(self, bytes_an_hour: float) -> None:
        self._cap = bytes_an_hour
        self._writes: deque[tuple[float, str | None, int]] = deque()

    def share_used(self, now: float) -> float:
        while self._writes and self._writes[0][0] <= now - HOUR:
            self._writes.popleft()
        return sum(size for _, _, size in self._writes) / self._cap

    def affords(self, camera: str | None, size: int, now: float) -> bool:
        if self.share_used(now) + size / self._cap > 1:
            return False
        own = [(moment, written) for moment, name, written in self._writes if name == camera]
        in_burst = size + sum(written for _, written in own) <= BURST_SHARE * self._cap
        return not own or in_burst or now - own[-1][0] >= HOUR * size / ((1 - BURST_SHARE) * self._cap)

    def record(self, camera: str | None, size: int, now: float) -> None:
        self._writes.append((now, camera, size))
