"""What passes between serving and learning."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from edgetailor_models.bundle import Weights


class Sighting(NamedTuple):
    """An answered frame."""

    frame_id: int
    camera: str
    frame: np.ndarray
    class_id: int
    unknown: bool


class Correction(NamedTuple):
    """A frame with an operator's label."""

    frame_id: int
    camera: str
    frame: np.ndarray
    class_id: int


class Event(NamedTuple):
    """Something the learner decided. With `weights`, these tensors replace the bundle's; none at all means frozen."""

    camera: str | None  # None is every camera
    kind: str
    reason: str
    weights: Weights | None = None


@dataclass
class Delivery:
    cameras: list[str]  # those still tracked
    sightings: list[Sighting]
    corrections: list[Correction]
    may_work: bool


@dataclass
class Report:
    events: list[Event] = field(default_factory=list)
    macs: int = 0
    cpu_seconds: float = 0.0
    work_waiting: bool = False
    status: dict[str, Any] = field(default_factory=dict)
    cameras: dict[str, dict[str, Any]] = field(default_factory=dict)
