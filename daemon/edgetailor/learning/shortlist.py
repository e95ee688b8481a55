"""The frames most worth a label."""

import math

import numpy as np

from edgetailor.messages import Exhibit, Sample

LENGTH = 60
UNKNOWN_WORTH = 1.0
SHARPNESS = 2.0
FADING_FRAMES = 5000
LOOKALIKE = 0.97  # correlation of thumbnails
THUMBNAIL_VALUES = 256


class Shortlist:
    """A weighted random sample of one camera's frames, favouring those that the model is unsure of or can't place.

    The very least sure frames would be the ones that nobody could label, and would misstate how common each class is.
    """

    def __init__(self) -> None:
        self._entries: list[tuple[float, Sample, np.ndarray]] = []  # best first
        self._rng, self._seen = np.random.default_rng(0), 0

    def offer(self, sample: Sample) -> None:
        self._seen += 1
        doubt = 1 - (sample.confidence or 0) + UNKNOWN_WORTH * sample.unknown + 1e-6
        worth = SHARPNESS * math.log(max(doubt, 1e-6)) + self._rng.gumbel() + self._seen / FADING_FRAMES
        if len(self._entries) == LENGTH and worth < self._entries[-1][0]:
            return
        pixels = sample.frame.reshape(-1, sample.frame.shape[2])
        thumbnail = pixels[:: max(1, len(pixels) // THUMBNAIL_VALUES) | 1].sum(1, np.float64)
        thumbnail -= thumbnail.mean()
        thumbnail /= np.linalg.norm(thumbnail) + 1e-9
        alike = [entry[0] for entry in self._entries if entry[2] @ thumbnail > LOOKALIKE]
        if thumbnail.any() and worth > max(alike, default=-math.inf):
            others = [entry for entry in self._entries if entry[0] not in alike]
            self._entries = sorted([*others, (worth, sample, thumbnail)], key=lambda entry: -entry[0])[:LENGTH]

    def remove(self, frame_id: int) -> None:
        self._entries = [entry for entry in self._entries if entry[1].frame_id != frame_id]

    def exhibits(self) -> list[Exhibit]:
        return [Exhibit(sample, worth - self._seen / FADING_FRAMES) for worth, sample, _ in self._entries]
