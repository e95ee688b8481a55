"""Sorts pictures into groups of look-alikes, by their features."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.special import softmax

VOTERS = 3
SHARPNESS = 10.0


def directions(features: np.ndarray, centred: bool = True) -> np.ndarray:
    features = features - features.mean(0) if centred else features
    return features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-9)


def group_lookalikes(features: np.ndarray, most_groups: int) -> np.ndarray:
    """Each picture's group, numbered from the largest."""
    if len(features) < 2:
        return np.zeros(len(features), int)
    groups = fcluster(linkage(directions(features), "ward"), most_groups, "maxclust")
    return np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups]


def spread_labels(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each picture's odds of each class, by its likeness to the nearest labelled ones. A label of -1 is none."""
    places = directions(features)
    nearest = [np.sort(places @ places[labels == each].T, 1)[:, -VOTERS:].mean(1) for each in range(labels.max() + 1)]
    return softmax(SHARPNESS * np.column_stack(nearest), 1)
