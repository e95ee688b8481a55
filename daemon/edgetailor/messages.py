"""What passes between serving and learning."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from edgetailor_models.bundle import Weights
from edgetailor_models.data.preprocess import Framing

# A Sighting in plain types, which the serving process pickles many times faster.
Served = tuple[int, str, bytes, int, bool, float]


class Sighting(NamedTuple):
    """An answered frame."""

    frame_id: int
    camera: str
    frame: np.ndarray
    class_id: int
    unknown: bool = False
    confidence: float | None = None

    @classmethod
    def of(cls, served: Served, framing: Framing) -> "Sighting":
        frame_id, camera, pixels, class_id, unknown, confidence = served
        frame = np.frombuffer(pixels, framing.dtype).reshape(framing.shape)
        return cls(frame_id, camera, frame, class_id, unknown, confidence)


class Correction(NamedTuple):
    """A frame with an operator's label."""

    frame_id: int
    camera: str
    frame: np.ndarray
    class_id: int | None  # None takes the label back


class Exhibit(NamedTuple):
    """A frame to show an operator."""

    sighting: Sighting
    worth: float | None  # of a label for it; None for a frame of the tail buffer


class Event(NamedTuple):
    """Something the learner decided. With `weights`, these tensors replace the source model's; there may be none."""

    camera: str | None  # None is every camera
    kind: str
    reason: str
    weights: Weights | None = None


class Order(NamedTuple):
    """These weights are being served, whatever the learner had in mind."""

    camera: str | None
    weights: Weights
    forget: bool


@dataclass
class Delivery:
    cameras: list[str]  # those still tracked
    served: list[Served]
    corrections: list[Correction]
    orders: list[Order] = field(default_factory=list)
    may_work: bool = True
    wanted_memories: list[str | None] = field(default_factory=list)
    gallery_of: str | None = None


@dataclass
class Report:
    events: list[Event] = field(default_factory=list)
    macs: int = 0
    cpu_seconds: float = 0.0
    work_waiting: bool = False
    status: dict[str, Any] = field(default_factory=dict)
    cameras: dict[str, dict[str, Any]] = field(default_factory=dict)
    memories: dict[str | None, bytes] = field(default_factory=dict)
    gallery: list[Exhibit] | None = None
