"""The frames that an operator may still label: the latest answered, and any on show."""

from collections import deque

from edgetailor.messages import Sample, Served
from edgetailor_client.errors import FrameExpired
from edgetailor_models.data.preprocess import Framing

CORRECTABLE = (8192, 24 * 2**20)
SHOWN_BYTES = 8 * 2**20
FEWEST_KEPT = 32


def frame_ring(framing: Framing, most_frames: int, most_bytes: int) -> deque[Served]:
    return deque(maxlen=max(FEWEST_KEPT, min(most_frames, most_bytes // framing.frame_bytes)))


class RecentFrames:
    def __init__(self, framing: Framing) -> None:
        self.answered = frame_ring(framing, *CORRECTABLE)
        self._framing = framing
        self._shown: dict[int, Sample] = {}

    def find(self, frame_id: int) -> Sample:
        answered = self.answered.copy()
        # A reload can leave gaps in the numbers.
        if served := next((each for each in reversed(answered) if each[0] == frame_id), None):
            return Sample.of(served, self._framing)
        if frame_id in self._shown:
            return self._shown[frame_id]
        raise FrameExpired(f"frame {frame_id} is not among the last {answered.maxlen} that the daemon answered")

    def show(self, samples: list[Sample]) -> None:
        latest = {sample.frame_id: sample for sample in samples}
        older = [item for item in self._shown.items() if item[0] not in latest]
        self._shown = dict(older[-SHOWN_BYTES // self._framing.frame_bytes :]) | latest

    def clear(self) -> None:
        self.answered.clear()
        self._shown = {}
