"""Runs frames through the stages, until each has met one that is confident."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edgetailor.serving.engines.engine import Stage
from edgetailor.serving.semantic_cache import Lookup, SemanticCache
from edgetailor_models.added import AddedClasses

Classifier = tuple[np.ndarray, np.ndarray]  # weight and bias


class Terms(NamedTuple):
    """What one frame asks of the cascade."""

    thresholds: Sequence[float]
    classifiers: Sequence[Classifier] = ()  # its camera's own, in place of the stages'
    added: AddedClasses = AddedClasses()
    deadline: float = math.inf  # on the performance counter
    rarity: np.ndarray | None = None  # weighs each class's odds, so that a frame which may be of a rare one goes on
    cache: SemanticCache | None = None


class Verdict(NamedTuple):
    position: int  # in the batch
    exit: int
    class_id: int
    confidence: float  # NaN if the output is not finite, and the frame then goes no further
    odds: np.ndarray  # each class's probability over the winner's
    features: np.ndarray
    cut_short: bool
    lookup: Lookup | None  # if the cache was asked


def run_cascade(
    stages: Sequence[Stage],
    images: np.ndarray,
    terms: Sequence[Terms],
    stage_seconds: Sequence[float],
) -> Iterator[Verdict]:
    """MAFDNet's eq. 2, and its anytime mode. A frame is yielded as it leaves, and the batch shrinks."""
    carry, positions = {"image": images}, list(range(len(images)))
    lookups: dict[int, Lookup] = {}
    for exit, stage in enumerate(stages):
        logits, features = stage(carry)
        staying = []
        for row, position in enumerate(positions):
            thresholds, classifiers, added, deadline, rarity, cache = terms[position]
            own = classifiers[exit][0].dot(features[row]) + classifiers[exit][1] if classifiers else logits[row]
            own = added.extend(own, features[row], exit) if added.names else own
            class_id = int(own.argmax())
            odds = np.exp(own - own[class_id])
            confidence = 1 / sum(odds.tolist())
            sureness = confidence if rarity is None else float(rarity[class_id] / odds.dot(rarity))
            unsure = sureness < thresholds[exit]
            if cache and unsure and not exit:
                lookups[position] = cache.look_up(features[row], class_id, odds)
                unsure = not lookups[position].hit
            if unsure and time.perf_counter() + len(positions) * stage_seconds[exit + 1] < deadline:
                staying.append(row)
            else:
                yield Verdict(position, exit, class_id, confidence, odds, features[row], unsure, lookups.get(position))
        if not staying:
            return
        if len(staying) < len(positions):
            carry = {name: value[staying] for name, value in carry.items()}
            positions = [positions[row] for row in staying]
