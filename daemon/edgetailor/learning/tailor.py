"""Makes candidate weights for a camera's condition: rehearsal, then statistics, then gradient steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from edgetailor.learning.conditions import Condition
from edgetailor.learning.detect.spectra import Spectra
from edgetailor.learning.guard import Reader
from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.smote import balanced_batch
from edgetailor.learning.stages import centroids
from edgetailor.learning.stages.corruption import CorruptionFitter
from edgetailor.learning.stages.rehearsal import Lesson, prepare_lesson, rehearse
from edgetailor.learning.stages.statistics import estimate_mix, expected_moments, matching
from edgetailor.learning.stages.steps import STEPS, Examples, Practice, classifier_names, take_steps
from edgetailor_models.bundle import Weights
from edgetailor_models.data.labelled import Labelled
from edgetailor_models.networks.staged import Exit

FEWEST_KNOWN_FRAMES = 16
BALANCED_BATCH = 64
TWIN_VALUES = 3_000_000
COLLAPSE_CHECK_IMAGES = 16
COLLAPSED_SHARE = 0.85
LEAST_LESSON_SKILL = 0.15  # of the way from guessing to perfect


class Round(NamedTuple):
    pictures: int  # new pictures that the camera must have shown in this condition
    lesson: range  # which replay images are rehearsed
    rehearsal_rate: float
    statistics_rate: float
    unlabelled_steps: bool  # on a buffer of few classes they do harm


# A quick fit first, then better ones as the buffer fills. After the last, a steady condition costs only audits.
ROUNDS = (
    Round(16, range(48), 1.0, 0.0, False),
    Round(48, range(48, 176), 1.0, 0.25, False),
    Round(200, range(176, 368), 0.65, 0.45, True),
)


@dataclass(frozen=True)
class Parts:
    """Switches for the ablation benchmark."""

    rehearsal: bool = True
    statistics: bool = True
    steps: bool = True
    leaning: bool = True
    tail_buffer: bool = True
    guard: bool = True


class Tailor:
    def __init__(self, model: MeteredModel, spectra: Spectra, source_spectra: np.ndarray, parts: Parts) -> None:
        self.parts, self.reader = parts, Reader(model)
        self.steps_taken = 0
        self._model, self._spectra = model, spectra
        self._fitter = CorruptionFitter(spectra, source_spectra[:: max(1, source_spectra.size // TWIN_VALUES)])
        self._rng = np.random.default_rng(0)
        self._order = _classes_in_turn(model.replay)
        check = model.bundle.samples("check")
        self._check_images = check.images[_classes_in_turn(check)[:COLLAPSE_CHECK_IMAGES]]
        self._lessons: dict[Round, Lesson] = {}

    @property
    def passes_spent(self) -> float:
        return self._model.macs / self._model.bundle.manifest.full_macs

    def by_rehearsal(self, condition: Condition, frames: np.ndarray, plan: Round) -> Practice | None:
        """None if even the rehearsed network can't tell the twin's images apart.

        The class mix comes from the rehearsed network, which owes nothing to any mix. So it can't lock in.
        """
        if not self.parts.rehearsal:
            return self.by_statistics(frames, plan)
        model = self._model
        if plan not in self._lessons:
            self._lessons[plan] = prepare_lesson(model, self._replay_for(plan))
        lesson = self._lessons[plan]
        condition.twin = self._fitter.fit(self._spectra.transform(frames))
        model.spend(len(frames) * self._spectra.macs)
        degraded = self._degrade(condition, lesson.data.images)
        model.load(condition.rehearsed)
        exits = rehearse(model, lesson, degraded, plan.rehearsal_rate if condition.rehearsed else 1.0)
        accuracy = np.mean(exits[-1].logits.argmax(1).numpy() == lesson.data.labels)
        if (accuracy * model.classes - 1) / (model.classes - 1) < LEAST_LESSON_SKILL:
            return None
        condition.rehearsed = {} if plan is ROUNDS[-1] else model.changes()
        target = None
        if plan.statistics_rate and self.parts.statistics:
            target = self._match_statistics(frames, model.forward(frames), plan.statistics_rate, plan)
        return Practice(model.changes(), _examples(exits, lesson.data.labels), target)

    def by_statistics(self, frames: np.ndarray, plan: Round) -> Practice:
        """The challenger, for changes that the twin can't imitate. It starts cold: frozen weights, and an even mix."""
        model, replay = self._model, self.frozen_practice.replay
        model.load({})
        with matching(model, expected_moments(model, np.full(model.classes, 1 / model.classes))):
            exits = model.forward(frames)
        target = self._match_statistics(frames, exits, 1.0, plan)
        return Practice(model.changes(), replay, target)

    def with_centroids(self, practice: Practice, frames: np.ndarray) -> Practice:
        """For a backbone with rich features. It is changed only if that lets it see more clearly."""
        model, names = self._model, classifier_names(len(self._model.network.stages) - 1)
        weight, bias = (model.bundle.weights[name] for name in names)
        if weight.shape[1] < centroids.LEAST_WIDTH:
            return practice
        seen = []
        for weights in (practice.backbone, {}):
            model.load(weights)
            seen.append(model.forward(frames)[-1])
        if not centroids.sees_more_clearly(seen[0].logits.numpy(), seen[1].logits.numpy()):
            practice, seen = self.frozen_practice, seen[1:]
        if len(frames) < centroids.FEWEST_FRAMES:
            return practice
        moved = centroids.towards_centroids(seen[0].features.numpy(), weight, bias)
        return replace(practice, backbone=practice.backbone | dict(zip(names, moved, strict=True)), target=None)

    @cached_property
    def frozen_practice(self) -> Practice:
        data = self._replay_for(ROUNDS[1])
        self._model.load({})
        return Practice({}, _examples(self._model.forward(data.images), data.labels), None)

    def take_steps(self, practice: Practice, frames: np.ndarray, labels: np.ndarray) -> Weights:
        """There are none to take without either a target or labelled `frames`."""
        if not self.parts.steps or (practice.target is None and not len(labels)):
            return practice.backbone
        labelled = None
        if len(labels):
            self._model.load(practice.backbone)
            labelled = _examples(self._model.forward(frames), labels)
        self.steps_taken += STEPS
        return take_steps(self._model, practice, labelled)

    def lean(self, weights: Weights, offsets: np.ndarray) -> Weights:
        names = [classifier_names(exit)[1] for exit in range(len(self._model.network.stages))]
        return weights | {name: weights.get(name, self._model.bundle.weights[name]) + offsets for name in names}

    def has_collapsed(self, condition: Condition, weights: Weights) -> bool:
        """Judged on the check images, since a camera's own frames may really be all of one class."""
        answers = self.reader.read(weights, self._degrade(condition, self._check_images)).answers
        return self.parts.guard and bool(np.bincount(answers).max() > COLLAPSED_SHARE * len(answers))

    def _degrade(self, condition: Condition, images: np.ndarray) -> np.ndarray:
        if condition.twin is None:
            return images
        self._model.spend(2 * len(images) * self._spectra.macs)
        return condition.twin.degrade(self._spectra, images, self._rng)

    def _replay_for(self, plan: Round) -> Labelled:
        return self._model.replay.subset(self._order.take(plan.lesson[: self._model.most_frames], mode="wrap"))

    def _match_statistics(
        self, frames: np.ndarray, first_look: list[Exit], rate: float, plan: Round
    ) -> Examples | None:
        """For the steps, returns the frames' features afterwards, balanced over the classes that they seem to be."""
        known = ~self.reader.interpret(first_look).unknown
        if known.sum() < FEWEST_KNOWN_FRAMES:
            return None
        mix = estimate_mix(first_look[-1].logits.softmax(1).numpy()[known])
        with matching(self._model, expected_moments(self._model, mix), rate):
            exits = self._model.forward(frames[known])
        features = np.concatenate([exit.features for exit in exits], 1)
        if not (self.parts.steps and plan.unlabelled_steps and np.isfinite(features).all()):
            return None
        balanced, labels = balanced_batch(features, exits[-1].logits.argmax(1).numpy(), BALANCED_BATCH, self._rng)
        widths = [exit.features.shape[1] for exit in exits]
        return Examples(list(torch.from_numpy(balanced).split(widths, 1)), torch.from_numpy(labels))


def _examples(exits: list[Exit], labels: np.ndarray) -> Examples:
    return Examples([exit.features for exit in exits], torch.from_numpy(labels))


def _classes_in_turn(data: Labelled) -> np.ndarray:
    """An order in which any stretch of images is as balanced as it can be."""
    rank = np.empty(len(data.labels), int)
    for group in data.shuffled_by_class():
        rank[group] = np.arange(len(group))
    return np.argsort(rank, kind="stable")
