"""One camera's labels from an operator, and how each model scored on them before they taught anything."""

from typing import Any

import numpy as np

from edgetailor.learning.buffers import Picture
from edgetailor.learning.detect.detector import DriftDetector
from edgetailor.learning.settings import Settings

SCORED_LABELS = 200


class Labels:
    def __init__(self, settings: Settings) -> None:
        self.by_id: dict[int, Picture] = {}
        self.unscored: set[int] = set()
        self._settings = settings
        self._scores: dict[int, tuple[int, bool, bool]] = {}  # the class, then whether adapted and frozen were right

    def add(self, picture: Picture, has_taught: bool) -> None:
        self.by_id[picture.frame_id] = picture
        if not has_taught and picture.frame_id not in self._scores:
            self.unscored.add(picture.frame_id)
        if len(self.by_id) > self._settings.kept_labels:
            del self.by_id[oldest := min(self.by_id)]
            self.unscored.discard(oldest)

    def remove(self, frame_id: int) -> None:
        self.by_id.pop(frame_id, None)
        self._scores.pop(frame_id, None)
        self.unscored.discard(frame_id)

    def here(self, detector: DriftDetector) -> list[Picture]:
        """The newest that look more like the current condition than like any other."""
        pictures = list(self.by_id.values())
        conditions = detector.likeliest(pictures) if pictures else []
        here = [each for each, condition in zip(pictures, conditions, strict=True) if condition is detector.condition]
        return here[-self._settings.labels_in_use :]

    def score(self, picture: Picture, adapted: int, frozen: int) -> None:
        if picture.frame_id in self.unscored:
            self.unscored.remove(picture.frame_id)
            self._scores[picture.frame_id] = picture.class_id, adapted == picture.class_id, frozen == picture.class_id
            self._scores = dict(sorted(self._scores.items())[-SCORED_LABELS:])

    def ids(self) -> set[int]:
        return self.by_id.keys() | self._scores.keys()

    def status(self) -> dict[str, Any]:
        adapted, frozen = np.mean(list(self._scores.values()), 0)[1:].tolist() if self._scores else (None, None)
        return {"corrections": len(self.by_id), "adapted_accuracy": adapted, "frozen_accuracy": frozen}

    def state_dict(self) -> list[list[int]]:
        return [[frame_id, *score] for frame_id, score in self._scores.items()]

    def load_state_dict(self, scores: list[list[Any]]) -> None:
        self._scores = {frame_id: (class_id, adapted, frozen) for frame_id, class_id, adapted, frozen in scores}
