"""Tells new pictures from repeats, so that a fixed camera's one scene doesn't crowd out its visitors."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgetailor.learning.buffers import Picture, frames_of
from edgetailor_models.data.preprocess import like

REMEMBERED = 64
REPEAT_DISTANCE = (0.02, 0.15)  # one minus the correlation of outlines: the tightest and loosest limit
JITTER_MULTIPLE = 4.0
JITTER_RATE = 0.2
BACKGROUND_REPEATS = 32
BACKGROUND_ABSENCE = 16
REPEAT_FADE = 0.99
CONTINUATION = 0.6  # correlation with the frame before
CONTINUATION_GAP = 16
CONTRAST_JUMP = 1.2  # in log power: nearly twice or half the light
KEPT_VISITORS = 200
RELIGHTING = (0.3, 1.6)  # the least and most gain
KEPT_REPEATS = 8
FREQUENT_REPEATS = 4
NOISE_MULTIPLE = 8.0  # of the median deviation: 5.4 standard deviations


class View(NamedTuple):
    proxy_score: float
    class_id: int
    picture: np.ndarray


@dataclass
class Scene:
    last_seen: int
    jitter: float  # the usual distance of a repeat
    repeats: float = 0.0  # fading, so a picture that only comes up now and then never counts as the background
    frames: deque[Picture] = field(default_factory=lambda: deque(maxlen=KEPT_REPEATS))
    contrast: float = 0.0  # log power, smoothed
    contrast_when_learned: float | None = None
    looked_at: bool = False
    clearest: View | None = None
    strays: int = 0  # answers served for it, since it was last looked at, that were not its clearest view's

    def forget_if_changed(self) -> bool:
        """A lamp turning green may be a new class, so only light may differ. Returns whether no view is left."""
        if self.clearest and not same_but_for_light(self.clearest.picture, frames_of(list(self.frames)).mean(0)):
            self.clearest = None
        return self.clearest is None

    def remember(self, proxy_score: float, class_id: int) -> None:
        """Keep this answer for the latest frames, if it is the best founded yet."""
        if self.clearest is None or proxy_score > self.clearest.proxy_score:
            self.clearest = View(proxy_score, class_id, frames_of(list(self.frames)).mean(0))


def same_but_for_light(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether a gain and an offset for each channel explain every pixel, to within the noise."""
    before, after = before - before.mean((0, 1)), after - after.mean((0, 1))
    unexplained = np.abs(after - before * (before * after).sum((0, 1)) / (np.square(before).sum((0, 1)) + 1e-6))
    return bool(unexplained.max() < NOISE_MULTIPLE * (np.median(unexplained) + 0.25))


class Deduplicator:
    def __init__(self, source_outlines: np.ndarray) -> None:
        # Where the subjects are all alike, as on a production line, only a very close match is a repeat.
        sample = source_outlines[:: max(1, len(source_outlines) // REMEMBERED)]
        nearest = np.sort(1 - sample @ sample.T, 1)[:, 1]
        self._first_jitter = min(float(np.quantile(nearest, 0.1)), REPEAT_DISTANCE[1]) / JITTER_MULTIPLE
        outline_length = source_outlines.shape[1]
        self._outlines = np.zeros((REMEMBERED, outline_length), np.float32)
        self._scenes = [Scene(0, 0.0) for _ in range(REMEMBERED)]
        self._limits = np.zeros(REMEMBERED)
        self._previous = np.zeros(outline_length, np.float32)
        self._clock = self._counted_at = 0
        self.visitors: deque[tuple[Picture, float]] = deque(maxlen=KEPT_VISITORS)  # with the background's contrast then
        self.background_jumped = False
        self.background: Scene | None = None  # the scene that keeps recurring

    def is_new(self, frame: Picture, outline: np.ndarray, contrast: float) -> bool:
        self._clock += 1
        if self.background and self._clock - self.background.last_seen > BACKGROUND_ABSENCE:
            self.background = None
        previous, self._previous = self._previous, outline
        distances = 1 - self._outlines @ outline
        slot = int((distances - self._limits).argmin())
        if new := bool(distances[slot] > self._limits[slot]):
            slot = min(range(REMEMBERED), key=lambda index: self._scenes[index].last_seen)
            self._scenes[slot], self._outlines[slot] = (
                Scene(self._clock, self._first_jitter, contrast=contrast),
                outline,
            )
        elif abs(contrast - (scene := self._scenes[slot]).contrast) > CONTRAST_JUMP:
            new, scene.contrast = True, contrast  # an old picture in a new light
            self.background_jumped |= scene is self.background
        else:
            self._note_repeat(scene, frame, float(distances[slot]), contrast)
            scene.strays += scene.clearest is not None and frame.class_id != scene.clearest.class_id
        # A still scene earns a tight limit, so that a small visitor in it counts as new.
        tightest, loosest = REPEAT_DISTANCE
        self._limits[slot] = min(max(JITTER_MULTIPLE * self._scenes[slot].jitter, tightest), loosest)
        return new and self._moves_on(outline, previous)

    def note_visitor(self, sample: Picture) -> None:
        if self.background:
            self.visitors.append((sample, self.background.contrast))

    def visitors_in_todays_light(self) -> list[Picture]:
        """Visitors are so rare that most came in an older light. The background tells how they would look now."""
        assert self.background is not None
        noise = float(np.var(frames_of(list(self.background.frames)), 0, ddof=1).mean())
        rng = np.random.default_rng(self._clock)
        relit = []
        for sample, contrast in self.visitors:
            gain = np.exp((self.background.contrast - contrast) / 2)
            if RELIGHTING[0] < gain < RELIGHTING[1]:
                # Dimming a frame dims its sensor noise too, which the real dusk does not.
                frame = gain * sample.frame + rng.normal(0, (noise * max(0, 1 - gain**2)) ** 0.5, sample.frame.shape)
                relit.append(sample.with_frame(like(sample.frame, frame)))
        return relit

    def _moves_on(self, outline: np.ndarray, previous: np.ndarray) -> bool:
        """Video shows one moving thing in many frames. Counting them all would make one sighting look like a trend."""
        if outline @ previous > CONTINUATION and self._clock - self._counted_at < CONTINUATION_GAP:
            return False
        self._counted_at = self._clock
        return True

    def _note_repeat(self, scene: Scene, frame: Picture, distance: float, contrast: float) -> None:
        scene.repeats = scene.repeats * REPEAT_FADE ** (self._clock - scene.last_seen) + 1
        scene.last_seen = self._clock
        if scene.repeats >= FREQUENT_REPEATS:  # chance look-alikes must not loosen the limit
            scene.jitter += JITTER_RATE * (distance - scene.jitter)
        scene.contrast += JITTER_RATE * (contrast - scene.contrast)
        if scene.repeats >= BACKGROUND_REPEATS - 2 * KEPT_REPEATS:
            scene.frames.append(frame)
        if scene.repeats >= BACKGROUND_REPEATS:
            self.background = scene
