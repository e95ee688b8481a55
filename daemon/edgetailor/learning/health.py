"""Says, in words that an operator can act on, whether a camera's answers can be trusted and adapting helps."""

from collections import deque
from typing import Any

from edgetailor.learning.buffers import Picture
from edgetailor.learning.guard import Validation
from edgetailor.learning.stages.contract import SoftLabels

STUCK_FRAMES = 300
STUCK_PICTURES = 12
STUCK_UNKNOWN_SHARE = 0.6
ADVICE = "label some of its frames with `edgetailor review`, or train on pictures from it"


def verdict(labels: SoftLabels | None, validation: Validation, adapted: bool) -> dict[str, Any]:
    """After a round."""
    gain = validation.teacher_gain
    if labels and labels.trusted is False and validation.label_lead <= 0:
        text = f"its answers can't be trusted, since the model and its teacher agree no more than by chance; {ADVICE}"
        return {"trusted": False, "health": text}
    if not adapted:
        text = "adapting has not helped, so the frozen model answers"
    elif validation.label_lead > 0:
        text = f"adapting helps: it gets {validation.label_lead} more of the labelled frames right"
    elif gain and gain.mean > gain.error:
        text = f"adapting helps: it changes {validation.disagreement:.0%} of answers, and the teacher prefers those"
    elif gain:
        text = f"adapting makes no clear difference: it changes {validation.disagreement:.0%} of answers"
    else:
        text = f"adapting changes {validation.disagreement:.0%} of answers; with no teacher, only labels can confirm it"
    return {"trusted": bool(labels and labels.trusted and gain) or None, "health": text}


class Stuck:
    """Only blank frames; or one answer for every frame, though they vary and look like none of the training images."""

    def __init__(self) -> None:
        self._class_id, self._pictures, self.blank_frames = -1, 0, 0
        self._unknown: deque[bool] = deque(maxlen=STUCK_FRAMES)

    def observe(self, frame: Picture, is_new: bool) -> None:
        if frame.class_id != self._class_id:
            self._class_id, self._pictures = frame.class_id, 0
            self._unknown.clear()
        self._pictures += is_new
        self._unknown.append(frame.unknown)

    def status(self, classes: list[str]) -> dict[str, Any]:
        if self.blank_frames >= STUCK_FRAMES:
            return {"trusted": False, "health": "its frames are blank or noise; check the lens and the light"}
        is_long = len(self._unknown) == STUCK_FRAMES and self._pictures >= STUCK_PICTURES
        if not is_long or sum(self._unknown) < STUCK_UNKNOWN_SHARE * STUCK_FRAMES:
            return {}
        cause = f"it says {classes[self._class_id]!r} to every frame, and few look like that"
        return {"trusted": False, "health": f"its answers can't be trusted, since {cause}; {ADVICE}"}
