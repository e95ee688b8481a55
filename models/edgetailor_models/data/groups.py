"""Sorts pictures into groups of look-alikes, by their features."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage


def directions(features: np.ndarray, centred: bool = True) -> np.ndarray:
    features = features - features.mean(0) if centred else features
    return features / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-9)


def group_lookalikes(features: np.ndarray, most_groups: int) -> np.ndarray:
    """Each picture's group, numbered from the largest."""
    if len(features) < 2:
        return np.zeros(len(features), int)
    groups = fcluster(linkage(directions(features), "ward"), most_groups, "maxclust")
    return np.argsort(np.argsort(-np.bincount(groups), kind="stable"))[groups]
