"""Lets a frame leave at the first exit if it looks like one of this camera's on which the deeper exits agreed.

A fixed camera shows too few pictures to calibrate thresholds on, but nearly every frame is close to a recent one.
"""

import math
from typing import NamedTuple

import numpy as np

ENTRIES = 32
RADII = (0.001, 0.1)  # the least and the most, in cosine distance between features
SHRINKING, GROWTH = 0.5, 1.02  # when the nearest entry would have been wrong, and when right
LEAST_LEAD_SHARE = 0.75  # of the entry's; a frame that the first exit is less sure of may be turning into another
LONGEST_RUN = 15  # then a frame goes on regardless, which keeps the radius tested


class Entry(NamedTuple):
    class_id: int | None  # None if the exits disagreed
    lead: float  # over the runner-up, at the first exit
    margin: float  # at the exit that answered; a doubtful answer holds only very near
    unknown: bool  # by that exit, which judges it better


class Lookup(NamedTuple):
    direction: np.ndarray
    class_id: int  # the first exit's
    lead: float
    distance: float  # infinite if the nearest entry doesn't speak for this answer
    hit: Entry | None


class SemanticCache:
    """For one camera and one model version."""

    def __init__(self) -> None:
        self._directions: np.ndarray | None = None
        self._entries: dict[int, Entry] = {}
        self._radius, self._run, self._added = RADII[1] / 2, 0, 0

    def look_up(self, features: np.ndarray, class_id: int, odds: np.ndarray) -> Lookup:
        direction = features / (math.sqrt(features.dot(features)) + 1e-12)
        lead, distance, entry = -math.log(sorted(odds.tolist())[-2] + 1e-30), math.inf, None
        if self._directions is not None:
            likeness = self._directions.dot(direction)
            entry = self._entries.get(nearest := int(likeness.argmax()))
            if entry and entry.class_id == class_id and lead >= LEAST_LEAD_SHARE * entry.lead:
                distance = (1 - likeness.item(nearest)) / (entry.margin**2 + 1e-9)
        is_hit = distance < self._radius and self._run < LONGEST_RUN
        self._run = self._run + 1 if is_hit else 0
        return Lookup(direction, class_id, lead, distance, entry if is_hit else None)

    def add(self, lookup: Lookup, class_id: int, odds: np.ndarray, unknown: bool) -> None:
        """With the answer that the frame got by going on."""
        agrees = class_id == lookup.class_id
        if lookup.distance < math.inf:
            radius = GROWTH * self._radius if agrees else min(self._radius, SHRINKING * lookup.distance)
            self._radius = min(max(radius, RADII[0]), RADII[1])
        if self._directions is None:
            self._directions = np.zeros((ENTRIES, len(lookup.direction)), np.float32)
        slot, self._added = self._added % ENTRIES, self._added + 1
        self._directions[slot] = lookup.direction
        self._entries[slot] = Entry(class_id if agrees else None, lookup.lead, margin(odds), unknown)


def margin(odds: np.ndarray) -> float:
    """The winner's probability less the runner-up's."""
    ranked = sorted(odds.tolist())
    return (1 - ranked[-2]) / sum(ranked)
