"""Which answered frames the learner gets to see. Looking at one takes it about as long as serving it did."""

import math
import random
from collections import Counter

from edgetailor.messages import Served

# From all cameras. More would leave the learner no time for anything but looking.
MOST_FRAMES_A_SECOND, MOST_BYTES_A_SECOND = 600, 20e6
VIDEO_RATE = 30  # a camera may have this many frames a second seen, within that total
SMALL_BYTES_A_SECOND = 750e3  # and more, if they are small
BURST = 150  # enough to fill a condition's buffers


class Thinning:
    """A token bucket for each camera. One that has run out has only its newest frames seen. Cameras share evenly."""

    def __init__(self, frame_bytes: int) -> None:
        self._rate = max(VIDEO_RATE, SMALL_BYTES_A_SECOND / frame_bytes)
        self._total_rate = min(MOST_FRAMES_A_SECOND, max(VIDEO_RATE, MOST_BYTES_A_SECOND / frame_bytes))
        self._spent: dict[str, float] = {}
        self._draw = random.Random(0).random

    def choose(self, served: list[Served], seconds: float) -> list[Served]:
        """`seconds` have passed since the last call."""
        refill, offered, counts = self._rate * seconds, [], Counter[str]()
        self._spent = {camera: spent - refill for camera, spent in self._spent.items() if spent > refill}
        for position, (_, camera, *_) in reversed(list(enumerate(served))):
            if self._spent.get(camera, 0) + counts[camera] < BURST:
                # Zones always come in one order, so any fixed tie-break would leave some of them unseen.
                offered.append((counts[camera], self._draw(), position))
                counts[camera] += 1
        fairest = sorted(offered)[: math.ceil(self._total_rate * seconds)]
        chosen = [served[position] for position in sorted(position for *_, position in fairest)]
        for _, camera, *_ in chosen:
            self._spent[camera] = self._spent.get(camera, 0) + 1
        return chosen
