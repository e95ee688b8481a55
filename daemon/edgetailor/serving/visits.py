"""Turns one camera's answers into visits: stays of one label, with flicker taken out. It runs for every frame."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgetailor_client.protocol import Result

CONFIRMING_SECONDS = 1.5  # of sure answers, for a label to take over
FRAME_SECONDS = (0.08, 2.0)  # the least and the most that one frame counts for
RARE_FRAMES = 2
RARE_CONFIDENCE = 0.8
SILENCE_SECONDS = 60.0
SILENCE_FRAMES = 5  # for a camera that is slower than that
LONGEST_GAP = 3600.0  # a camera's clock may jump any distance
PICTURE_SECONDS = 1.0  # between requests for a whole frame; it doubles over a visit
PICTURE_BURST = 3
PICTURE_REFILL_SECONDS = 5.0

# A frame as its camera gave it: an array or a file. Of one that its sender resized, only its width over its height.
Original = np.ndarray | bytes | memoryview | float


@dataclass(eq=False, slots=True)
class Visit:
    camera: str
    label: str
    start: float  # Unix time
    last: float
    best: Result  # the surest, among whole frames if there was any
    picture: tuple[np.ndarray, Original] | None  # of that frame, until whoever is told takes it
    is_whole: bool
    frames: int = 1
    confidence_sum: float = 0.0
    evidence: float = 0.0
    has_ended: bool = False


OnVisit = Callable[[Visit], None]  # told as one begins, gains a better picture, and ends


class Visits:
    def __init__(self, camera: str, tell: OnVisit) -> None:
        self.current: Visit | None = None
        self._camera, self._tell = camera, tell
        self._rivals: dict[str, Visit] = {}
        self._before, self._usual_gap, self._run = -np.inf, 0.0, ("", 0)
        self._picture_due, self._requests_until = 0.0, -np.inf

    @property
    def patience(self) -> float:
        """After this many seconds with no frame, the visit is over."""
        return max(SILENCE_SECONDS, SILENCE_FRAMES * self._usual_gap)

    def observe(self, result: Result, moment: float, is_rare: bool, frame: np.ndarray, original: Original) -> None:
        label, confidence, gap = result.label, result.confidence, moment - self._before
        if abs(gap) > self.patience:
            self.finish()
        gap, self._before = min(abs(gap), LONGEST_GAP) if self._before > -np.inf else 0.0, moment
        self._usual_gap += (gap - self._usual_gap) / 4
        # An answer that is no surer than a coin says little.
        weight = min(max(min(gap, 4 * self._usual_gap), FRAME_SECONDS[0]), FRAME_SECONDS[1]) * confidence**2
        is_sighting = is_rare and confidence >= RARE_CONFIDENCE
        self._run = label, (self._run[1] + 1 if self._run[0] == label else 1) * is_sighting
        if self._rivals:
            for rival in self._rivals.values():
                rival.evidence -= weight * (rival.label != label)
            self._rivals = {name: rival for name, rival in self._rivals.items() if rival.evidence > 0}

        is_whole = type(original) is not float
        visit = self.current if self.current and self.current.label == label else self._rivals.get(label)
        if visit is None:
            visit = self._rivals[label] = Visit(
                self._camera, label, moment, moment, result, (frame, original), is_whole
            )
        else:
            visit.frames, visit.last = visit.frames + 1, max(moment, visit.last)
            is_due = visit is not self.current or moment >= self._picture_due
            if is_due and (is_whole, confidence) >= (visit.is_whole, visit.best.confidence):
                visit.best, visit.picture, visit.is_whole = result, (frame, original), is_whole
                if visit is self.current:
                    self._tell(visit)
            if is_due and is_whole and visit is self.current:
                self._picture_due = moment + max(PICTURE_SECONDS, moment - visit.start)
        visit.confidence_sum += confidence
        if visit is not self.current:
            visit.evidence += weight
            if visit.evidence >= CONFIRMING_SECONDS or self._run[1] >= RARE_FRAMES:
                self.finish()
                self.current, self._picture_due = visit, moment + PICTURE_SECONDS
                self._tell(visit)

    def wants_whole(self, label: str, moment: float, is_rare: bool) -> bool:
        """For the frame after one with this label. Sending it takes longer, so a flickering camera is seldom asked."""
        if self.current and self.current.label == label:
            wanted = moment >= self._picture_due
        elif rival := self._rivals.get(label):  # by now a visitor is well in view
            wanted = not rival.is_whole and rival.evidence >= CONFIRMING_SECONDS / 2
        else:
            wanted = is_rare or self._usual_gap >= CONFIRMING_SECONDS / 4  # the next frame may confirm it
        spent = max(self._requests_until, moment - PICTURE_BURST * PICTURE_REFILL_SECONDS) + PICTURE_REFILL_SECONDS
        if wanted := wanted and spent <= moment:
            self._requests_until = spent
        return wanted

    def finish(self) -> None:
        visit, self.current, self._rivals = self.current, None, {}
        self._requests_until = min(self._requests_until, self._before)
        if visit:
            visit.has_ended = True
            self._tell(visit)
