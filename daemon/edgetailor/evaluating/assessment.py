"""Accuracy against cost and measured latency, for each exit and each point of the ladder."""

import time
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from edgetailor.method import EngineName
from edgetailor.serving.engines.engine import open_engine
from edgetailor_models.bundle import Bundle
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.export.calibration import exits_taken
from edgetailor_models.runtime.scores import score


@dataclass(frozen=True)
class Point:
    top1: float
    mean_recall: float
    mean_macs: float
    mean_ms: float  # the network alone, one frame at a time
    exit_shares: list[float]
    recall: list[float | None]  # by class


@dataclass(frozen=True)
class Assessment:
    engine: str
    classes: list[str]
    exits: list[Point]
    ladder: list[Point]
    confusion: list[list[int]]  # at the default point; a row for each true class


def assess(bundle: Bundle, data: Labelled, engine_name: EngineName = "auto") -> Assessment:
    manifest, engine, labels = bundle.manifest, open_engine(engine_name, bundle), data.labels
    stages, frames = engine.compile(bundle.seed), np.arange(len(labels))
    confidence, answers, seconds = (np.empty((len(stages), len(labels)), kind) for kind in (float, int, float))
    for index in range(len(labels)):
        carry, outputs = {"image": manifest.input.normalise(data.subset(frames[index : index + 1]).images)}, []
        for exit, stage in enumerate(stages):
            started = time.perf_counter()
            outputs.append(stage(carry)[0][0])
            seconds[exit, index] = time.perf_counter() - started
        confidence[:, index], answers[:, index] = softmax(outputs, 1).max(1), np.argmax(outputs, 1)
    macs, milliseconds = np.array([stage.macs for stage in manifest.stages]), 1000 * np.median(seconds, 1).cumsum()

    def point(taken: np.ndarray) -> Point:
        given, classes = answers[taken, frames], range(len(manifest.classes))
        recall = [100 * float(np.mean(given[labels == c] == c)) if c in labels else None for c in classes]
        shares = (np.bincount(taken, minlength=len(stages)) / len(taken)).tolist()
        return Point(
            *score(given, labels)[:2], float(macs[taken].mean()), float(milliseconds[taken].mean()), shares, recall
        )

    ladder = [exits_taken(rung.thresholds, confidence) for rung in manifest.ladder]
    confusion = np.zeros((len(manifest.classes),) * 2, int)
    np.add.at(confusion, (labels, answers[ladder[0], frames]), 1)
    exits = [point(np.full(len(labels), exit)) for exit in range(len(stages))]
    return Assessment(engine.name, manifest.classes, exits, list(map(point, ladder)), confusion.tolist())
