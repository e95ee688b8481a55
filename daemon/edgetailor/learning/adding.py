"""Learns the classes that an operator adds, from a few labels and every camera's pictures. All cameras share them."""

from collections import deque
from collections.abc import Collection, Sequence

import numpy as np
import torch

from edgetailor.learning.buffers import Picture, classes_of, frames_of
from edgetailor.learning.camera import Camera
from edgetailor.learning.guard import Guard
from edgetailor.learning.jobs import Job, Steps, compute
from edgetailor.learning.stages.contract import Source
from edgetailor.learning.teaching import show_teacher
from edgetailor.messages import Correction
from edgetailor_models.added import AddedClasses
from edgetailor_models.data.augmentation import with_faults
from edgetailor_models.data.groups import directions
from edgetailor_models.networks.linear import cross_entropy, fit_linear

LABELS_A_CLASS = 64
MOST_PICTURES = 768
FEWEST_PICTURES = 32
PICTURES_TO_REPLACE = 200  # after a restart, fewer would know less than the detectors that were saved
GROWTH = 1.5
SORTING_ROUNDS = 6
OWN_FEATURES_WEIGHT = 0.5
LABEL_WEIGHT = 3.0
UNKNOWN_WEIGHT = 0.1
LEAST_SHARE = 0.25  # of the weight of all the other classes, or a few labels would be outvoted
PULL = 0.02
STEPS = 40


class ClassAdder:
    def __init__(self, source: Source) -> None:
        self.learned: AddedClasses | None = None  # until it has been reported
        self._source, self._model = source, source.model
        self._labels: dict[str, deque[Picture]] = {}
        self._is_stale, self._fitted_on = False, 0

    def correct(self, correction: Correction) -> None:
        for name, pictures in list(self._labels.items()):
            kept = [picture for picture in pictures if picture.frame_id != correction.frame_id]
            self._labels[name] = deque(kept, LABELS_A_CLASS)
            if not kept:
                del self._labels[name]
        if correction.added:
            picture = Picture(correction.frame, -1, correction.frame_id)
            self._labels.setdefault(correction.added, deque(maxlen=LABELS_A_CLASS)).append(picture)
        self._is_stale |= correction.is_new

    def next_job(self, cameras: Sequence[Camera], served: Collection[str]) -> Job | None:
        if not self._labels:
            return None
        seen = min(MOST_PICTURES, sum(len(camera.detector.stay.taught) for camera in cameras))
        has_more = seen >= (GROWTH * self._fitted_on if self._fitted_on else PICTURES_TO_REPLACE)
        is_missing = not self._fitted_on and self._labels.keys() - set(served)
        is_due = (self._is_stale or has_more or is_missing) and any(camera.latest for camera in cameras)
        return Job(self._learn(cameras, seen)) if is_due else None

    def _learn(self, cameras: Sequence[Camera], seen: int) -> Steps[None]:
        self._is_stale, self._fitted_on = False, max(seen, FEWEST_PICTURES)
        names, rng = tuple(self._labels), np.random.default_rng(0)
        examples = [picture for name in names for picture in self._labels[name]]
        labels = np.repeat(1 + np.arange(len(names)), [len(self._labels[name]) for name in names])
        others = [picture for camera in cameras for picture in camera.labels.by_id.values()][-LABELS_A_CLASS:]
        given = {picture.frame_id for picture in examples + others}
        pool = [picture for camera in cameras for picture in _pictures_of(camera) if picture.frame_id not in given]
        pool = [pool[index] for index in rng.permutation(len(pool))[:MOST_PICTURES]]
        yield from show_teacher(self._model, examples + others + pool)
        self.learned = AddedClasses(names, (yield from compute(self._fit, examples, labels, others, pool)))

    def _fit(
        self, examples: list[Picture], labels: np.ndarray, others: list[Picture], pool: list[Picture]
    ) -> tuple[np.ndarray, ...]:
        """Class 0 stands for all of the bundle's own."""
        model, replay, pictures = self._model, self._source.replay, examples + others + pool
        features = Guard(model, self._source.settings, [], [], 0).features({}, pictures)
        places = directions(directions(features[-1], centred=False))
        if model.bundle.manifest.teacher:
            seen = directions(np.stack([picture.teacher_features for picture in pictures]))
            places = directions(np.hstack([seen, OWN_FEATURES_WEIGHT * places]), centred=False)
        first_guess = np.r_[model.classes + labels - 1, classes_of(others + pool)]
        unknown = np.array([picture.unknown for picture in pool], bool)
        sorted_into = _nearest_centres(places, first_guess, unknown, model.classes) - model.classes + 1
        # Half of the replay images are spoilt, and being spoilt must not tell against a new class.
        spoilt = model.features({}, with_faults(frames_of(examples), np.ones(len(examples), bool)))
        targets = torch.from_numpy(np.r_[sorted_into.clip(min=0), labels, np.zeros_like(replay.labels)])
        weights = torch.ones(len(targets))
        weights[: len(examples) + len(others)] = LABEL_WEIGHT
        totals = torch.bincount(targets, weights)
        weights *= (LEAST_SHARE * totals[0] / totals).clamp(min=1)[targets]

        def loss(logits: torch.Tensor) -> torch.Tensor:
            return weights @ cross_entropy(logits, targets)

        detectors = []
        for parts in zip(features, spoilt, replay.features, strict=True):
            inputs = torch.from_numpy(directions(np.vstack(parts), centred=False))
            model.spend(2 * STEPS * inputs.numel() * (labels.max() + 1))
            fitted = torch.column_stack(fit_linear(inputs, labels.max() + 1, loss, PULL, STEPS)).numpy()
            detectors.append(fitted[1:] - fitted[0])
        return tuple(detectors)


def _pictures_of(camera: Camera) -> list[Picture]:
    stay = camera.detector.stay
    if len(stay.taught) >= FEWEST_PICTURES:
        return stay.taught.pictures()
    return list(dict.fromkeys([*stay.buffer.pictures(), *stay.held_back.pictures(), *camera.latest]))


def _nearest_centres(places: np.ndarray, classes: np.ndarray, unknown: np.ndarray, first_added: int) -> np.ndarray:
    """The first pictures are labelled. The rest were answered when the new classes could not be, so they may move."""
    classes, labelled = classes.copy(), len(classes) - len(unknown)
    for _ in range(SORTING_ROUNDS):
        # Or a camera that is full of the new class would make it the centre of the class that it was mistaken for.
        weights = np.where(unknown & (classes[labelled:] < first_added), UNKNOWN_WEIGHT, 1)
        members = np.eye(classes.max() + 1)[classes] * np.r_[[LABEL_WEIGHT] * labelled, weights][:, None]
        sums = members.T @ places
        # Each picture is judged by the centres without it, or a class of few would hold on to strays.
        likeness, lengths = (
            places @ sums.T - members,
            np.square(sums).sum(1) - members * (2 * places @ sums.T - members),
        )
        nearness = np.where(lengths > 1e-4, likeness / np.sqrt(lengths.clip(min=1e-4)), -1)
        classes[labelled:] = nearness[labelled:].argmax(1)
    return classes
