"""What every stage is given, and what it hands on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from edgetailor.learning.buffers import Picture, frames_of
from edgetailor.learning.detect.spectra import Spectra
from edgetailor.learning.guard import Guard
from edgetailor.learning.metered import Features, MeteredModel
from edgetailor.learning.settings import Rehearsal, Settings
from edgetailor.learning.stages.corruption import Corruption, CorruptionFitter
from edgetailor_models.bundle import Weights
from edgetailor_models.data.augmentation import with_faults
from edgetailor_models.data.labelled import Labelled

FITTER_VALUES = 3_000_000


class Examples(NamedTuple):
    features: Features
    labels: np.ndarray


class SoftLabels(NamedTuple):
    """For a round's `pictures`, then its held-back ones."""

    probabilities: np.ndarray
    agreed: np.ndarray  # where both models give the label on their own
    trusted: bool | None  # whether they are fit to learn from; None while the pictures are too few to say


@dataclass(frozen=True)
class Candidate:
    backbone: Weights = field(default_factory=dict)
    heads: Weights = field(default_factory=dict)
    logit_offsets: np.ndarray | float = 0.0
    replay: Examples | None = None  # source images, as this backbone would see them through this camera
    warm_start: Weights = field(default_factory=dict)  # for the next rehearsal
    labels: SoftLabels | None = None
    optimism: tuple[np.ndarray, ...] = ()  # at each early exit, what each picture's logits owe to its being learned
    has_stepped: bool = False
    notes: tuple[str, ...] = ()  # what each stage did, in words

    @property
    def weights(self) -> Weights:
        return self.backbone | self.heads


class Source:
    """What is worked out from the bundle once, for every camera."""

    def __init__(self, model: MeteredModel, spectra: Spectra, settings: Settings) -> None:
        self.model, self.spectra, self.settings = model, spectra, settings
        self._order = model.replay.classes_in_turn()

    def images(self, which: range) -> Labelled:
        return self.model.replay.subset(self._order.take(which, mode="wrap"))

    @cached_property
    def replay(self) -> Examples:
        """For a hardened model half have a camera's faults, so that refitted heads stay hardened."""
        hardened, wanted = self.model.bundle.manifest.hardened, max(self.settings.replay_images, self.model.classes)
        data = self.images(range(min(wanted, len(self._order) * (1 + hardened))))
        spoilt = hardened & (np.random.default_rng(0).random(len(data.labels)) < 0.5)
        return Examples(self.model.features({}, with_faults(data.images, spoilt)), data.labels)

    def corruption_of(self, frames: np.ndarray) -> Corruption:
        self.model.spend(len(frames) * self.spectra.macs)
        return self._fitter.fit(self.spectra.transform(frames))

    def corrupt(self, corruption: Corruption, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self.model.spend(2 * len(images) * self.spectra.macs)
        return corruption.degrade(self.spectra, images, rng)

    @cached_property
    def _fitter(self) -> CorruptionFitter:
        images = self.model.replay.images
        return CorruptionFitter(self.spectra, self.spectra.transform(images[:: max(1, images.size // FITTER_VALUES)]))


@dataclass(frozen=True)
class Round:
    """Fixed when the round begins, so frames that arrive meanwhile change nothing in it."""

    source: Source
    incumbent: Candidate
    has_drifted: bool
    rehearsal: Rehearsal | None  # if one is due
    buffer: list[Picture]  # for the backbone
    guard: Guard  # it has the pictures held back from `buffer`
    pictures: list[Picture]  # for the heads; the teacher, if there is one, has seen them all
    head_guard: Guard  # and this, those held back from `pictures`
    labelled: list[Picture]
    class_counts: np.ndarray
    rng: np.random.Generator

    @property
    def model(self) -> MeteredModel:
        return self.source.model

    @property
    def settings(self) -> Settings:
        return self.source.settings

    @cached_property
    def buffer_frames(self) -> np.ndarray:
        return frames_of(self.buffer)


Stage = Callable[[Candidate, Round], Candidate]
