"""Out-of-distribution scores: how unlike every class a frame is. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

SHRINKAGE = 0.1
FRAMES_FOR_HALF_SHIFT = 16
PROBE_LIMIT = 0.42
# Wider features are cut down to their main axes, since every answer pays for this product.
WIDEST, MAIN_AXES = 128, 64
FALSE_UNKNOWN_SHARE = 0.02
LEAST_UNPROVEN_LIMIT = 2.0  # in units of the spread within a class
ROWS_LOOKED_AT = 32
LEAST_NEIGHBOUR_CORRELATION = 0.12  # four standard deviations above what noise shows at 32 px


def is_blank(image: np.ndarray) -> bool:
    """Whether a (3, H, W) picture is flat or noise. A network may give either the very features of a class."""
    pixels = np.add.reduce(image[:, :: max(1, image.shape[1] // ROWS_LOOKED_AT)]).ravel()
    pixels -= float(np.add.reduce(pixels)) / len(pixels)
    return float(pixels[1:].dot(pixels[:-1])) < LEAST_NEIGHBOUR_CORRELATION * float(pixels.dot(pixels)) + 1e-3


def is_flat(image: np.ndarray) -> bool:
    """For a sensor, whose true signal may well look like noise."""
    return not (image != image[:, :1, :1]).any()


@dataclass(frozen=True)
class ClassGeometry:
    """Class centres of unit-length features, in a space where the spread within a class is 1 in every direction."""

    whitener: np.ndarray
    centres: np.ndarray
    unknown_beyond: np.ndarray
    probe: np.ndarray | None = None  # weights, then a limit; learned on one camera, for what the distance misses

    @classmethod
    def fit(
        cls, features: np.ndarray, labels: np.ndarray, held_features: np.ndarray, held_answers: np.ndarray
    ) -> "ClassGeometry":
        directions = _directions(features).astype(np.float64)
        means = np.stack([directions[labels == label].mean(0) for label in range(labels.max() + 1)])
        basis = np.eye(directions.shape[1])
        if len(basis) > WIDEST:
            basis = np.linalg.svd(directions - directions.mean(0), full_matrices=False)[2][:MAIN_AXES].T
        variances, axes = np.linalg.eigh(np.cov((directions - means[labels]) @ basis, rowvar=False))
        whitener = basis @ axes / np.sqrt((variances + SHRINKAGE * variances.mean() + 1e-8) * len(variances))
        geometry = cls(whitener.astype(np.float32, order="C"), (means @ whitener).astype(np.float32), np.zeros(1))
        limit = np.quantile(geometry.distance(held_features, held_answers), 1 - FALSE_UNKNOWN_SHARE, method="higher")
        if len(held_answers) * FALSE_UNKNOWN_SHARE < 1:  # so few may all happen to lie close
            limit = max(limit, LEAST_UNPROVEN_LIMIT)
        return cls(geometry.whitener, geometry.centres, np.array([limit], np.float32))

    @classmethod
    def stored(cls, statistics: Mapping[str, np.ndarray], exit: int) -> "ClassGeometry":
        return cls(
            **{name: statistics[key] for name in cls.__annotations__ if (key := f"exit{exit}.{name}") in statistics}
        )

    def followed(self, features: np.ndarray, classes: np.ndarray, false_share: float) -> "ClassGeometry":
        """Moved to one camera's frames, with a limit that leaves out at most `false_share` of them."""
        shift = (self.whiten(features) - self.centres[classes]).sum(0) / (len(classes) + FRAMES_FOR_HALF_SHIFT)
        moved = replace(self, centres=self.centres + shift.astype(np.float32))
        limit = np.quantile(moved.distance(features, classes), 1 - false_share, method="higher")
        return replace(moved, unknown_beyond=np.maximum(self.unknown_beyond, np.float32(limit)))

    def with_probe(self, features: np.ndarray, strange: np.ndarray) -> "ClassGeometry":
        """Learns to tell the `strange` frames by ridge regression. It catches them only as far as they are alike."""
        directions = _directions(features)
        centred = directions - (centre := directions.mean(0))
        gram = centred @ centred.T
        weight = centred.T @ np.linalg.solve(
            gram + gram.diagonal().mean() * np.eye(len(gram)), strange - strange.mean()
        )
        return replace(self, probe=np.r_[weight, PROBE_LIMIT - strange.mean() + weight @ centre].astype(np.float32))

    def to_statistics(self, exit: int) -> dict[str, np.ndarray]:
        return {f"exit{exit}.{name}": value for name, value in vars(self).items() if value is not None}

    def whiten(self, features: np.ndarray) -> np.ndarray:
        return _directions(features) @ self.whitener

    def distance(self, features: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distance, a dimension, from each frame to the centre of the class given for it."""
        return np.square(self.whiten(features) - self.centres[classes]).sum(-1)

    def spread(self, features: np.ndarray) -> float:
        """In the same units, how far the frames lie from their own mean. Near 1 for varied frames of one class."""
        return float(self.whiten(features).var(0, ddof=1).sum())

    def is_unknown(self, features: np.ndarray, class_id: int) -> bool:
        """For one frame, in few NumPy calls: this runs on the serving path."""
        length = float(features.dot(features)) ** 0.5 + 1e-12
        if self.probe is not None and float(features.dot(self.probe[:-1])) > length * self.probe[-1]:
            return True
        offset = features.dot(self.whitener) / length - self.centres[class_id]
        return float(offset.dot(offset)) > self.unknown_beyond.item()


def _directions(features: np.ndarray) -> np.ndarray:
    return features / (np.linalg.norm(features, axis=-1, keepdims=True) + 1e-12)
