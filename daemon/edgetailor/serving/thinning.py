"""Which answered frames the learner gets to see. Looking at one takes it about as long as serving it did."""

from edgetailor.messages import Served

MOST_FRAMES_A_SECOND = 600  # from all cameras; more would leave the learner no time for anything but looking
VIDEO_RATE = 30  # a camera may always have this many frames a second seen
SMALL_BYTES_A_SECOND = 750e3  # and more, if they are small
BURST = 150  # enough to fill a condition's buffers


class Thinning:
    """A token bucket for each camera. One that has run out has only its newest frames seen."""

    def __init__(self, frame_bytes: int) -> None:
        self._rate = max(VIDEO_RATE, SMALL_BYTES_A_SECOND / frame_bytes)
        self._spent: dict[str, float] = {}

    def choose(self, served: list[Served], seconds: float) -> list[Served]:
        """`seconds` have passed since the last call."""
        refill, chosen = self._rate * seconds, list[Served]()
        self._spent = {camera: spent - refill for camera, spent in self._spent.items() if spent > refill}
        for each in reversed(served):
            if len(chosen) >= MOST_FRAMES_A_SECOND * seconds:
                break
            if (spent := self._spent.get(camera := each[1], 0)) < BURST:
                self._spent[camera] = spent + 1
                chosen.append(each)
        return chosen[::-1]
