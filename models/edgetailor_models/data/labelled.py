"""Frames with their classes."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Labelled:
    """`store` may be a file larger than memory. A subset shares it, and reads its frames only when asked."""

    store: np.ndarray
    labels: np.ndarray
    classes: list[str]
    rows: np.ndarray | None = None

    @property
    def images(self) -> np.ndarray:
        return self.store if self.rows is None else self.store[self.rows]

    def subset(self, indices: np.ndarray) -> "Labelled":
        rows = indices if self.rows is None else self.rows[indices]
        return Labelled(self.store, self.labels[indices], self.classes, rows)

    def with_classes(self, classes: list[str]) -> "Labelled":
        """Numbered by another list, which has all of these."""
        numbers = np.array([classes.index(name) for name in self.classes])
        return Labelled(self.store, numbers[self.labels], classes, self.rows)

    def shuffled_by_class(self, seed: int = 0) -> list[np.ndarray]:
        rng = np.random.default_rng(seed)
        return [rng.permutation(np.flatnonzero(self.labels == label)) for label in range(len(self.classes))]

    def balanced_sample(self, count: int) -> "Labelled":
        """About `count` images, as evenly spread over the classes as their sizes allow."""
        each = max(1, count // len(self.classes))
        return self.subset(np.concatenate([group[:each] for group in self.shuffled_by_class()]))

    def classes_in_turn(self) -> np.ndarray:
        """An order in which any stretch of images is as balanced as it can be."""
        rank = np.empty(len(self.labels), int)
        for group in self.shuffled_by_class():
            rank[group] = np.arange(len(group))
        return np.argsort(rank, kind="stable")
