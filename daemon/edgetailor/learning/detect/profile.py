"""Tells whether frames' signatures still fit a condition."""

from typing import Any

import numpy as np

CLASS_DISCOUNT = 4.0  # directions along which the classes differ count for little
VARIANCE_FLOOR = 0.01
LONGEST_OFFSET = 2.5  # so that one odd frame can't pass for a change
PRIOR_FRAMES = 48


class Profile:
    """The mean and spread of one condition's signatures."""

    def __init__(self, mean: np.ndarray, covariance: np.ndarray, between_classes: np.ndarray, frames: int) -> None:
        self.frames = frames
        self._mean, self._covariance, self._between_classes = mean, covariance, between_classes
        spread = covariance + CLASS_DISCOUNT * between_classes + VARIANCE_FLOOR * np.eye(len(mean))
        self._whitener = np.linalg.cholesky(np.linalg.inv(spread * len(mean)))
        self._log_volume = -np.log(self._whitener.diagonal()).sum()

    @classmethod
    def of_source(cls, signatures: np.ndarray, labels: np.ndarray) -> "Profile":
        class_means = np.stack([signatures[labels == label].mean(0) for label in np.unique(labels)])
        return cls(signatures.mean(0), np.cov(signatures.T, bias=True), np.cov(class_means.T, bias=True), len(labels))

    def moved_to(self, signatures: np.ndarray) -> "Profile":
        """The profile of other frames. This one's spread stands in while they are few."""
        trust = 0.8 * len(signatures) / (len(signatures) + PRIOR_FRAMES)
        covariance = trust * np.cov(signatures.T, bias=True) + (1 - trust) * self._covariance
        return self.like(signatures.mean(0), covariance, len(signatures))

    def like(self, mean: np.ndarray, covariance: np.ndarray, frames: int) -> "Profile":
        return Profile(mean, covariance, self._between_classes, frames)

    def state_dict(self) -> dict[str, Any]:
        return {"mean": self._mean, "covariance": self._covariance.astype(np.float32), "frames": self.frames}

    def tolerance(self, frames: int) -> float:
        """The distance that this many frames reach by chance, or with a run of one class."""
        return 0.06 + 3.8 / frames + 3.0 / self.frames

    def distance(self, signatures: np.ndarray) -> float:
        offsets = (signatures - self._mean) @ self._whitener
        offsets /= np.maximum(1, np.linalg.norm(offsets, axis=1, keepdims=True) / LONGEST_OFFSET)
        return float(np.square(offsets.mean(0)).sum())

    def log_likelihood(self, signatures: np.ndarray) -> np.ndarray:
        """Of each frame alone, up to a constant."""
        return -0.5 * len(self._mean) * np.square((signatures - self._mean) @ self._whitener).sum(1) - self._log_volume
