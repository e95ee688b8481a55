"""The demo's images: scikit-learn's handwritten digits, and a drifting, long-tailed camera pointed at them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits

from edgetailor_models.data.labelled import Labelled
from edgetailor_models.data.preprocess import Framing

IMBALANCE = 20
FILMED_SHARE = 0.4
FRAMES_A_CONDITION = 900

Condition = Callable[[np.ndarray, np.random.Generator], np.ndarray]

CONDITIONS: dict[str, Condition] = {
    "daylight": lambda x, rng: x,
    "fog": lambda x, rng: 0.3 * ndimage.gaussian_filter(x, (0, 1, 1, 0)) + 140 + rng.normal(0, 2, x.shape),
    "night": lambda x, rng: 0.15 * x + rng.normal(8, 6, x.shape),
    "static": lambda x, rng: 0.7 * x + rng.normal(40, 55, x.shape),
}


class Feed(NamedTuple):
    frames: np.ndarray
    labels: np.ndarray
    conditions: np.ndarray


def digits(size: int) -> tuple[Labelled, Labelled]:
    """Images to train on, and others to film."""
    data = load_digits()
    images = np.stack([Framing.rgb(size).from_array((image * 255 / 16).astype(np.uint8)) for image in data.images])
    everything = Labelled(images, data.target.astype(np.int64), [str(name) for name in data.target_names])
    filmed = np.concatenate([group[: round(FILMED_SHARE * len(group))] for group in everything.shuffled_by_class()])
    return everything.subset(np.setdiff1d(np.arange(len(images)), filmed)), everything.subset(filmed)


def film(subjects: Labelled, rng: np.random.Generator) -> Feed:
    shares = rng.permutation(IMBALANCE ** -np.linspace(0, 1, len(subjects.classes)))[subjects.labels]
    frames, labels = [], []
    for condition in CONDITIONS.values():
        chosen = rng.choice(len(shares), FRAMES_A_CONDITION, p=shares / shares.sum())
        frames.append(condition(subjects.images[chosen].astype(float), rng).clip(0, 255).round().astype(np.uint8))
        labels.append(subjects.labels[chosen])
    return Feed(np.concatenate(frames), np.concatenate(labels), np.repeat(list(CONDITIONS), FRAMES_A_CONDITION))
