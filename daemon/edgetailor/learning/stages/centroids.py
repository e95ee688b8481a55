"""For pretrained backbones, whose features already keep a new camera's classes apart: move the classifier to them."""

import numpy as np
from scipy.special import entr, softmax

LEAST_WIDTH = 160  # narrower features come from training on the source alone, and hold little else
FEWEST_FRAMES = 24
PULL = 12.0
FRAMES_FOR_HALF_PULL = 32
SHRINKAGE = 0.5  # a class that few frames point to pulls little
COOLING = 1.25  # or two sources of one opinion would overstate the confidence
CLEARER_CONFIDENCE = 0.05
CLEARER_INFORMATION = 0.15  # nats


def towards_centroids(features: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Adds to each logit the likeness to the mean of the frames that the classifier gives to that class."""
    centre = features.mean(0)
    lengths = np.linalg.norm(features - centre, axis=1, keepdims=True) + 1e-9
    sums = softmax(features @ weight.T + bias, 1).T @ ((features - centre) / lengths)
    strength = PULL * len(features) / (len(features) + FRAMES_FOR_HALF_PULL) / lengths.mean()
    pull = strength * sums / (np.linalg.norm(sums, axis=1, keepdims=True) + SHRINKAGE)
    return ((weight + pull) / COOLING).astype(np.float32), ((bias - pull @ centre) / COOLING).astype(np.float32)


def sees_more_clearly(logits: np.ndarray, frozen_logits: np.ndarray) -> bool:
    """New subjects, unlike a spoilt picture, can be made to look like the source's without being told apart better."""
    after, before = (softmax(each, 1) for each in (logits, frozen_logits))
    surer = after.max(1) - before.max(1)
    error = surer.std() / len(surer) ** 0.5
    return bool(
        surer.mean() > max(CLEARER_CONFIDENCE, 2 * error)
        or _information(after) - _information(before) > CLEARER_INFORMATION + 4 * error
    )


def _information(probabilities: np.ndarray) -> float:
    return float(entr(probabilities.mean(0)).sum() - entr(probabilities).sum(1).mean())
