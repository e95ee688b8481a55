"""What the serving side keeps for each camera, bounded in number."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from edgetailor.control.controller import percentiles_ms
from edgetailor.serving.semantic_cache import SemanticCache
from edgetailor.serving.steady import SteadyFilter
from edgetailor.serving.visits import OnVisit, Visits

if TYPE_CHECKING:
    from edgetailor.serving.pipeline import Answer

IDLE_SECONDS = 600.0
RECENT_FRAMES = 128
MIX_FRAMES = 2000  # the class counts are halved whenever they reach this
RARE_SHARE = 0.25  # of an even share
RARITY_POWER = 0.5


class Camera:
    def __init__(self, classes: tuple[str, ...], visits: Visits | None) -> None:
        self.visits, self.tracked, self.steady = visits, visits is not None, SteadyFilter(len(classes))
        self.classes = classes
        self.computed: Answer | None = None  # for the last frame that went through the network
        self.cache: SemanticCache | None = None
        self.last_seen = -np.inf
        self.frames = self.unknown_frames = self.dropped_frames = self.reused_frames = 0
        self.steady_class: int | None = None
        self._counts, self._counted = [0] * len(classes), 0
        self._recent: deque[tuple[float, float]] = deque(maxlen=RECENT_FRAMES)

    def take_classes(self, classes: tuple[str, ...]) -> None:
        counts = dict(zip(self.classes, self._counts, strict=True))
        self.classes, self.steady, self.computed, self.steady_class = classes, SteadyFilter(len(classes)), None, None
        self._counts = [counts.get(name, 0) for name in classes]

    def count(self, class_id: int, unknown: bool, seconds: float) -> None:
        self.frames += 1
        self.unknown_frames += unknown
        self._recent.append((self.last_seen, seconds))
        self._counts[class_id] += 1
        self._counted += 1
        if self._counted >= MIX_FRAMES:
            self._counts = [count // 2 for count in self._counts]
            self._counted = sum(self._counts)

    def is_rare(self, class_id: int) -> bool:
        return (self._counts[class_id] + 1) * len(self._counts) < RARE_SHARE * self._counted

    def rarity(self) -> np.ndarray:
        return (np.array(self._counts, np.float32) + (1 + self._counted / len(self._counts) / 20)) ** -RARITY_POWER

    def status(self, now: float) -> dict[str, Any]:
        recent, visit = self._recent.copy(), self.visits and self.visits.current
        return {
            "label": visit.label if visit else None,
            "label_since": visit.start if visit else None,
            "reused_frames": self.reused_frames,
            "frames": self.frames,
            "unknown_frames": self.unknown_frames,
            "dropped_frames": self.dropped_frames,
            "fps": (len(recent) - 1) / max(now - recent[0][0], 1e-6) if recent else 0.0,
            "idle_seconds": now - self.last_seen if recent else None,
            "latency_ms": percentiles_ms(seconds for _, seconds in recent),
            "class_counts": list(self._counts),
        }


class Cameras:
    def __init__(
        self, limit: int, classes: tuple[str, ...], on_leaving: Callable[[str], None], on_visit: OnVisit
    ) -> None:
        self.limit, self._classes, self._on_leaving = limit, classes, on_leaving
        self._on_visit = on_visit
        self.by_name: dict[str, Camera] = {}
        self.untracked_frames = 0

    def get(self, name: str, now: float) -> Camera:
        """A newcomer displaces only an idle camera. Otherwise it is answered, but nothing is kept or learned for it."""
        camera = self.by_name.get(name)
        if camera is None:
            camera = Camera(self._classes, Visits(name, self._on_visit) if self._make_room(now) else None)
            if camera.tracked:
                camera = self.by_name.setdefault(name, camera)
            else:
                self.untracked_frames += 1
        camera.last_seen = max(now, camera.last_seen)
        return camera

    def end_visits(self, now: float) -> None:
        """Of the cameras that have been silent too long."""
        for camera in self.by_name.copy().values():
            if camera.visits and now - camera.last_seen > camera.visits.patience:
                camera.visits.finish()

    def _make_room(self, now: float) -> bool:
        if len(self.by_name) >= self.limit:
            name, idlest = min(self.by_name.copy().items(), key=lambda item: item[1].last_seen)
            if now - idlest.last_seen > IDLE_SECONDS:
                self.end_visits(now)
                del self.by_name[name]
                self._on_leaving(name)
        return len(self.by_name) < self.limit
