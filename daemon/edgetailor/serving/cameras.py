"""What the serving side keeps for each camera, bounded in number."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgetailor.serving.cascade import Stage
from edgetailor.serving.steady import SteadyFilter

IDLE_SECONDS = 600.0


class Model(NamedTuple):
    version: int  # 0 is the bundle's own
    stages: Sequence[Stage]


@dataclass
class Camera:
    steady: SteadyFilter
    last_seen: float
    tracked: bool
    model: Model | None = None  # None follows the model that all cameras share
    frames: int = 0
    unknown_frames: int = 0


class Cameras:
    def __init__(self, limit: int, classes: int) -> None:
        self._limit, self._classes = limit, classes
        self.by_name: dict[str, Camera] = {}
        self.untracked_frames = 0

    def get(self, name: str, now: float) -> Camera:
        """A newcomer displaces only an idle camera. Otherwise it is answered, but nothing is kept or learned for it."""
        camera = self.by_name.get(name)
        if camera is None:
            camera = Camera(SteadyFilter(self._classes), now, tracked=self._make_room(now))
            if camera.tracked:
                self.by_name[name] = camera
            else:
                self.untracked_frames += 1
        camera.last_seen = now
        return camera

    def _make_room(self, now: float) -> bool:
        if len(self.by_name) >= self._limit:
            idlest = min(self.by_name, key=lambda name: self.by_name[name].last_seen)
            if now - self.by_name[idlest].last_seen > IDLE_SECONDS:
                del self.by_name[idlest]
        return len(self.by_name) < self._limit
