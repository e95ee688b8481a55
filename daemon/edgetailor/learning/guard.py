"""Decides whether weights may serve a camera, by comparing them with the frozen model on frames they never saw."""

from typing import NamedTuple

import numpy as np

from edgetailor.learning.metered import MeteredModel, all_finite
from edgetailor_models.bundle import Weights
from edgetailor_models.networks.staged import Exit
from edgetailor_models.runtime.ood import ClassGeometry

CONFIDENCE_WEIGHT = 1.5
FEWEST_FOR_SPREAD = 4
LEAST_SPREAD = 0.5
LEAST_GAIN = 0.05
AMPLE_GAIN = 0.15
GAIN_WITH_LABELS = -0.02
LOST_SHARE = 0.6
MORE_LOST = 0.2
AMPLE_FRAMES = 40
WORTH_THE_HASTE = 0.1  # the share of answers changed
DECISIVE_LABELS = 2


class Reading(NamedTuple):
    """What one set of weights makes of some frames."""

    fit: np.ndarray  # the label-free measure: how near each frame lies to the class it is given, and how surely
    answers: np.ndarray
    unknown: np.ndarray


class Reader:
    def __init__(self, model: MeteredModel) -> None:
        self._model = model
        exits = range(len(model.network.stages))
        self._geometry = [ClassGeometry.stored(model.bundle.statistics, exit) for exit in exits]

    def read(self, weights: Weights, frames: np.ndarray, varied: int = 0) -> Reading:
        self._model.load(weights)
        return self.interpret(self._model.forward(frames), varied)

    def interpret(self, exits: list[Exit], varied: int = 0) -> Reading:
        """The fit is the mean over exits, and answers are the last exit's. The first `varied` frames all differ."""
        fits = []
        for exit, geometry in zip(exits, self._geometry, strict=True):
            confidence, answers = (values.numpy() for values in exit.logits.softmax(1).max(1))
            distance = geometry.distance(exit.features.numpy(), answers)
            if varied >= FEWEST_FOR_SPREAD:
                # A blinded network maps every frame to one point, which may happen to lie beside a class.
                distance = distance / np.clip(geometry.spread(exit.features[:varied].numpy()) / LEAST_SPREAD, 0.01, 1)
            fits.append(CONFIDENCE_WEIGHT * confidence - np.log(distance + 1e-9))
        return Reading(np.mean(fits, 0), answers, ~(distance <= geometry.unknown_beyond))


class Evidence(NamedTuple):
    held_back: np.ndarray
    labelled: np.ndarray
    labels: np.ndarray
    doubt: float = 0.0  # the further gain asked for, where these frames say little about the next


class Ruling(NamedTuple):
    weights: Weights
    gain: float
    objection: str | None
    disagreement: float = 0.0
    lost: float = 0.0  # the share of frames that the weights find unlike any class


class Guard:
    """One hearing: the frozen model is read once, and any number of weights are judged against it."""

    def __init__(self, reader: Reader, evidence: Evidence, enforced: bool = True) -> None:
        self._reader, self.evidence, self._enforced = reader, evidence, enforced
        self._frames = np.stack([*evidence.held_back, *evidence.labelled])
        self._frozen, self._frozen_right = self._hear({})

    @property
    def frozen_lost(self) -> float:
        return float(self._frozen.unknown.mean())

    def judge(self, weights: Weights, live: bool = False) -> Ruling:
        """New weights must show a gain. Those already `live` must only not show a loss."""
        if not all_finite(weights):
            return Ruling(weights, -np.inf, "its weights are not finite")
        reading, right = self._hear(weights)
        gains = reading.fit - self._frozen.fit
        if not np.isfinite(gains).all():
            return Ruling(weights, -np.inf, "its outputs are not finite")
        gain, error, lost = float(gains.mean()), float(gains.std() / len(gains) ** 0.5), float(reading.unknown.mean())
        disagreement = float(np.mean(reading.answers != self._frozen.answers))
        lead = right - self._frozen_right
        needed = -error if live else GAIN_WITH_LABELS if lead > 0 else min(LEAST_GAIN + error, AMPLE_GAIN)
        needed += self.evidence.doubt

        objection = None
        if lead <= -DECISIVE_LABELS:
            objection = f"it gets {right} labelled frames right, and the frozen model {self._frozen_right}"
        elif lead > 0 and self.frozen_lost > LOST_SHARE:
            pass  # where the frozen model recognises nothing, the fit means little and labels outrank it
        elif gain < needed:
            objection = f"its fit on {len(gains)} held-back frames is {gain:+.2f} against the frozen model's"
        elif live:
            pass
        elif lost > min(LOST_SHARE, self.frozen_lost + MORE_LOST):
            objection = f"it finds {lost:.0%} of the held-back frames unlike any class"
        elif len(gains) < AMPLE_FRAMES and disagreement < WORTH_THE_HASTE and lead <= 0:
            objection = f"{len(gains)} held-back frames are too few to accept so small a change"
        return Ruling(weights, gain, objection if self._enforced else None, disagreement, lost)

    def _hear(self, weights: Weights) -> tuple[Reading, int]:
        """The reading of the held-back frames, and how many labelled ones are answered rightly."""
        held = len(self.evidence.held_back)
        reading = self._reader.read(weights, self._frames, varied=held)
        right = int(np.sum(reading.answers[held:] == self.evidence.labels))
        return Reading(*(values[:held] for values in reading)), right
