"""What serving and learning say to each other."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from edgetailor_models.added import AddedClasses
from edgetailor_models.bundle import Weights
from edgetailor_models.data.preprocess import Framing

# A Sample in plain types, which the serving process pickles many times faster.
Served = tuple[int, str, bytes, int, bool, float, bool]


class Sample(NamedTuple):
    """An answered frame."""

    frame_id: int
    camera: str
    frame: np.ndarray
    class_id: int
    unknown: bool = False
    confidence: float | None = None
    blank: bool = False  # flat, or noise

    @classmethod
    def of(cls, served: Served, framing: Framing) -> "Sample":
        frame_id, camera, pixels, *answer = served
        frame = np.frombuffer(pixels, framing.dtype).reshape(framing.shape)
        return cls(frame_id, camera, frame, *answer)  # type: ignore[arg-type]


class Correction(NamedTuple):
    """A frame with an operator's label."""

    frame_id: int
    camera: str
    frame: np.ndarray
    class_id: int | None  # None takes the label back, unless there is `added`
    added: str | None = None  # a class that the bundle lacks
    is_new: bool = True  # or it was stored by an earlier run


class Exhibit(NamedTuple):
    """A frame to show an operator."""

    sample: Sample
    worth: float | None  # of a label for it; None for a frame of the tail buffer
    group: int | None = None  # of look-alikes, among the frames that are unlike any class


class Decision(NamedTuple):
    """Something the learner decided. With `weights`, these tensors replace the source model's; there may be none."""

    camera: str | None  # None is every camera
    kind: str
    reason: str
    weights: Weights | None = None


class Order(NamedTuple):
    """These weights are being served, whatever the learner had in mind."""

    camera: str | None
    weights: Weights
    forget: bool = False


GalleryKind = Literal["worth", "unknown", "buffer"]


class GalleryQuestion(NamedTuple):
    """Answered with a list of exhibits."""

    camera: str
    kind: GalleryKind = "worth"
    limit: int = 200


class SnapshotQuestion(NamedTuple):
    """Answered with a Snapshot, or with None for a camera that the learner doesn't know."""

    camera: str | None
    with_frames: bool = False
    stored_parts: frozenset[str] = frozenset()  # these need not be sent


class Snapshot(NamedTuple):
    state: dict[str, Any]  # its weights are named, and are in `parts`
    parts: dict[str, Weights]
    frames: dict[str, Any] | None = None


Question = GalleryQuestion | SnapshotQuestion


@dataclass
class Delivery:
    cameras: list[str]  # those still tracked
    served: list[Served] = field(default_factory=list)
    corrections: list[Correction] = field(default_factory=list)
    orders: list[Order] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    added: tuple[str, ...] = ()  # the classes being served beyond the bundle's
    paused: bool = False
    short_of_memory: bool = False
    seconds: float = 0.0  # since the last delivery
    allowed_macs: float = np.inf  # the allowance, over that time


@dataclass
class Report:
    decisions: list[Decision] = field(default_factory=list)
    suspended: frozenset[str] = frozenset()  # cameras whose weights may not suit their newest frames
    added: AddedClasses | None = None  # newly learned
    answers: list[Any] = field(default_factory=list)
    working: bool = False
    revisions: dict[str | None, int] = field(default_factory=dict)  # each changes when a snapshot would
    status: dict[str, Any] = field(default_factory=dict)
    cameras: dict[str, dict[str, Any]] = field(default_factory=dict)
