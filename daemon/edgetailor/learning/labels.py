"""One camera's labels from an operator, and how each model scored on them before they taught anything."""

from typing import Any, NamedTuple

import numpy as np

from edgetailor.learning.buffers import Picture
from edgetailor.learning.detect.detector import DriftDetector
from edgetailor.learning.settings import Settings

SCORED_LABELS = 200
FEWEST_TO_JUDGE = 10
CLEAR_LEAD = 2


class Score(NamedTuple):
    class_id: int
    adapted: bool  # whether each model was right
    frozen: bool
    after_labels: bool  # the adapted model had learned from earlier ones


class Labels:
    def __init__(self, settings: Settings) -> None:
        self.by_id: dict[int, Picture] = {}
        self.unscored: set[int] = set()
        self._settings = settings
        self._scores: dict[int, Score] = {}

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

    def score(self, picture: Picture, adapted: int, frozen: int, after_labels: bool) -> None:
        if picture.frame_id in self.unscored:
            self.unscored.remove(picture.frame_id)
            self._scores[picture.frame_id] = Score(
                truth := picture.class_id, adapted == truth, frozen == truth, after_labels
            )
            self._scores = dict(sorted(self._scores.items())[-SCORED_LABELS:])

    def ids(self) -> set[int]:
        return self.by_id.keys() | self._scores.keys()

    def status(self) -> dict[str, Any]:
        adapted, frozen = np.mean(list(self._scores.values()), 0)[1:3].tolist() if self._scores else (None, None)
        accuracy = {"adapted_accuracy": adapted, "frozen_accuracy": frozen}
        return {"corrections": len(self.by_id), "labels_effect": self._effect(), **accuracy}

    def _effect(self) -> str | None:
        """Only frames that were labelled after it had learned from labels can show what that did."""
        later = [score for score in self._scores.values() if score.after_labels]
        if len(later) < FEWEST_TO_JUDGE:
            wanted = f"label {FEWEST_TO_JUDGE - len(later)} more frames once the model has learned from these"
            return f"too early to say whether labels have helped; {wanted}" if self.by_id else None
        ours, theirs = sum(score.adapted for score in later), sum(score.frozen for score in later)
        finding = "have helped" if ours - theirs >= CLEAR_LEAD else "have not helped so far"
        return f"labels and adapting {finding}: {ours} of {len(later)} later frames were right, against {theirs} frozen"

    def state_dict(self) -> list[list[int]]:
        return [[frame_id, *score] for frame_id, score in self._scores.items()]

    def load_state_dict(self, scores: list[list[Any]]) -> None:
        self._scores = {frame_id: Score(*score) for frame_id, *score in scores}
