"""Decides whether weights may serve a camera, by comparing them with the frozen model on frames they never saw.

Operators' labels speak first. The backbone must then pass a proxy score, and the answers must suit the teacher.
"""

from copy import copy
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from edgetailor.learning.buffers import Picture, classes_of, frames_of
from edgetailor.learning.metered import Features, MeteredModel, all_finite
from edgetailor.learning.settings import Settings
from edgetailor_models.bundle import Weights, split_weights

CONFIDENCE_WEIGHT = 1.5
FEWEST_FOR_SPREAD = 4
LEAST_SPREAD = 0.5
LOST_SHARE = 0.6
MORE_LOST = 0.2
AMPLE_FRAMES = 40
WORTH_THE_HASTE = 0.1  # the share of answers changed
LOUDEST_VOTE = 3.0  # nats


class Reading(NamedTuple):
    """What one set of weights makes of some frames."""

    proxy_score: np.ndarray  # how near each frame lies to the class it is given, and how surely; the mean over exits
    probabilities: np.ndarray  # these three are the last exit's
    nearness: np.ndarray
    unknown: np.ndarray

    @property
    def answers(self) -> np.ndarray:
        return self.probabilities.argmax(1)


class Gain(NamedTuple):
    mean: float
    error: float

    @classmethod
    def of(cls, gains: np.ndarray) -> "Gain":
        return cls(float(gains.mean()), float(gains.std() / len(gains) ** 0.5))


class Validation(NamedTuple):
    objection: str | None
    disagreement: float = 0.0  # the share of answers that differ from the frozen model's
    teacher_gain: Gain | None = None
    label_lead: int = 0  # how many more labelled frames it gets right


def read(model: MeteredModel, heads: Weights, features: Features, varied: bool = False) -> Reading:
    scores = []
    for exit, geometry in enumerate(model.geometry):
        probabilities = softmax(model.logits(heads, features, exit), 1)
        distance = geometry.distance(features[exit], probabilities.argmax(1))
        if varied and len(distance) >= FEWEST_FOR_SPREAD:
            # A blinded network maps every frame to one point, which may happen to lie beside a class.
            distance = distance / np.clip(geometry.spread(features[exit]) / LEAST_SPREAD, 0.01, 1)
        scores.append(CONFIDENCE_WEIGHT * probabilities.max(1) - np.log(distance + 1e-9))
    return Reading(np.mean(scores, 0), probabilities, -np.log(distance + 1e-9), ~(distance <= geometry.unknown_beyond))


class Guard:
    """One set of evidence, on which any number of weights are judged. No backbone reads a picture twice."""

    def __init__(
        self, model: MeteredModel, settings: Settings, held_back: list[Picture], labelled: list[Picture], doubt: float
    ) -> None:
        self.held_back, self._labelled, self._doubt = held_back, labelled, doubt
        self._model, self._settings = model, settings
        self._seen: dict[tuple[int, ...], tuple[Weights, dict[Picture, Features]]] = {}

    def holding_back(self, pictures: list[Picture]) -> "Guard":
        other = copy(self)
        other.held_back = pictures
        return other

    def features(self, backbone: Weights, pictures: list[Picture]) -> Features:
        _, seen = self._seen.setdefault(tuple(sorted(map(id, backbone.values()))), (backbone, {}))
        if not backbone:  # the frozen model's outlast this evidence
            seen |= {picture: picture.features for picture in pictures if picture.features}
        if new := [picture for picture in pictures if picture not in seen]:
            for picture, *rows in zip(new, *self._model.features(backbone, frames_of(new)), strict=True):
                seen[picture] = [row.copy() for row in rows]
                picture.features = picture.features if backbone else seen[picture]
        return [np.stack([seen[picture][exit] for picture in pictures]) for exit in self._model.exits]

    def read(self, weights: Weights, pictures: list[Picture]) -> Reading:
        backbone, heads = split_weights(weights)
        return read(self._model, heads, self.features(backbone, pictures), varied=True)

    def validate(self, weights: Weights) -> Validation:
        """Whether they show no loss."""
        if not all_finite(weights):
            return Validation("its weights are not finite")
        reading, frozen = self.read(weights, self.held_back), self.read({}, self.held_back)
        if not np.isfinite(reading.proxy_score).all():
            return Validation("its outputs are not finite")
        lead, teacher_gain = self._label_lead(weights), self.teacher_gain(weights, self.held_back, {})
        found = Validation(None, float(np.mean(reading.answers != frozen.answers)), teacher_gain, lead)
        if lead <= -self._settings.decisive_labels:
            return found._replace(objection=f"it gets {-lead} fewer labelled frames right than the frozen model")
        if lead > 0 and frozen.unknown.mean() > LOST_SHARE:
            return found  # where the frozen model recognises nothing, only labels mean much
        backbone = split_weights(weights)[0]
        if backbone and (proxy := self.proxy_gain(backbone)).mean < self._doubt - proxy.error:
            return found._replace(objection=f"it sees {self._frames} less clearly than the frozen model")
        # Where the teacher had no part in the heads, all that can be said is whether frames lie near their classes.
        by_teacher = self._model.bundle.manifest.pretrained and self.teacher_gain(weights, self.held_back, backbone)
        gain = by_teacher or Gain.of(reading.nearness - self.read(backbone, self.held_back).nearness)
        if lead <= 0 and gain.mean < -2 * gain.error:
            judge = "the teacher sides" if by_teacher else "the source's classes side"
            return found._replace(objection=f"on {self._frames} {judge} with the answers before")
        return found

    def objection_to_backbone(self, backbone: Weights) -> str | None:
        """A new backbone must show a gain."""
        if objection := self.validate(backbone).objection:
            return objection
        reading, frozen = self.read(backbone, self.held_back), self.read({}, self.held_back)
        gain, settings, lost = self.proxy_gain(backbone), self._settings, reading.unknown.mean()
        if self._label_lead(backbone) > 0:
            return None
        if gain.mean < min(settings.least_gain + gain.error, settings.ample_gain) + self._doubt:
            return f"it sees {self._frames} no more clearly than the frozen model"
        if lost > min(LOST_SHARE, frozen.unknown.mean() + MORE_LOST):
            return f"it finds {lost:.0%} of {self._frames} unlike any class"
        if len(self.held_back) < AMPLE_FRAMES and np.mean(reading.answers != frozen.answers) < WORTH_THE_HASTE:
            return f"{self._frames} are too few to accept so small a change"
        return None

    def proxy_gain(self, weights: Weights) -> Gain:
        return Gain.of(self.read(weights, self.held_back).proxy_score - self.read({}, self.held_back).proxy_score)

    def teacher_gain(self, weights: Weights, pictures: list[Picture], rival: Weights) -> Gain | None:
        """How much likelier the teacher, on its own, finds these weights' answers than the rival's."""
        if not any(picture.is_taught for picture in pictures):
            return None
        answers = zip(pictures, self.read(weights, pictures).answers, self.read(rival, pictures).answers, strict=True)
        votes = [
            picture.teacher_logits[ours] - picture.teacher_logits[theirs] if ours != theirs else 0.0
            for picture, ours, theirs in answers
            if picture.is_taught or ours == theirs
        ]
        return Gain.of(np.clip(votes, -LOUDEST_VOTE, LOUDEST_VOTE))

    @property
    def _frames(self) -> str:
        return f"{len(self.held_back)} held-back frames"

    def _label_lead(self, weights: Weights) -> int:
        if not self._labelled:
            return 0
        ours, frozen = (self.read(each, self._labelled).answers == classes_of(self._labelled) for each in (weights, {}))
        return int(ours.sum() - frozen.sum())
