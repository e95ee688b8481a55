"""Accuracy on long-tailed data, in percent."""

from typing import NamedTuple

import numpy as np

TAIL_CLASSES = 3


class Scores(NamedTuple):
    top1: float
    mean_recall: float
    tail_recall: float  # the mean over the three rarest classes present


def score(predictions: np.ndarray, labels: np.ndarray) -> Scores:
    present, counts = np.unique(labels, return_counts=True)
    recall = np.array([np.mean(predictions[labels == label] == label) for label in present]) * 100
    tail = recall[np.argsort(counts, kind="stable")[:TAIL_CLASSES]]
    return Scores(float(np.mean(predictions == labels)) * 100, float(recall.mean()), float(tail.mean()))
