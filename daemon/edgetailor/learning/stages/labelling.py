"""Labels the pictures from both models, their neighbours, their order in time, and any operator's labels."""

from dataclasses import replace

import numpy as np
import torch
from scipy.special import softmax

from edgetailor.learning.buffers import Picture, classes_of
from edgetailor.learning.objectives import forgiving_cross_entropy
from edgetailor.learning.settings import Settings
from edgetailor.learning.stages.contract import Candidate, Round, SoftLabels
from edgetailor_models.data.groups import directions
from edgetailor_models.networks.linear import fit_linear

BALANCING_STEPS = 12
RAREST_SHARE = 0.01  # of an even one
VOTING_ROUNDS = 4
ONE_WAY_NEIGHBOUR = 0.25
LEAST_DOUBT = 0.02
NEARLY_ALL = 0.85
FEWEST_TO_CONDEMN = 40
LABELS_PULL = 2e-3


def label_pictures(candidate: Candidate, round: Round) -> Candidate:
    unlabelled, settings = round.pictures + round.head_guard.held_back, round.settings
    if len(unlabelled) < settings.fewest_taught:
        return candidate
    pictures, manifest = unlabelled + round.labelled, round.model.bundle.manifest
    features = round.guard.features(candidate.backbone, pictures)
    own, places = round.model.logits(candidate.heads, features), directions(directions(features[-1], False))
    if all(picture.is_taught for picture in pictures):
        teacher = np.stack([picture.teacher_logits for picture in pictures])
        seen = directions(np.stack([picture.teacher_features for picture in pictures]))
        say = _teachers_say(own, teacher)
        places = directions(np.hstack([say * settings.teacher_weight * seen, places]), False)
        # A new camera biases each model towards some classes. But where the two agree, the mix may really be uneven.
        stiffness = (np.mean(own.argmax(1) != teacher.argmax(1)) / settings.usual_disagreement) ** 0.5
        own, teacher = (balanced(each, stiffness * settings.own_balancing) for each in (own, teacher))
        logits, agreed = own + say**0.5 * teacher, own.argmax(1) == teacher.argmax(1)
        trusted = _trust(own, teacher, float(np.mean([picture.unknown for picture in pictures])), settings)
    else:
        alone = manifest.teacher is None  # or else the teacher just hasn't seen enough yet
        logits, stiffness, agreed, trusted = own, settings.lone_stiffness, np.zeros(len(own), bool), alone or None
    if round.labelled:
        logits = logits + _lesson_of_labels(logits, places, classes_of(round.labelled))
    round.model.spend(len(places) ** 2 * (places.shape[1] + 2 * len(places)))
    stiffness *= manifest.pretrained  # only in rich features can the neighbours undo an overshoot
    votes = neighbour_votes(places, settings) + _time_votes(pictures, logits.argmax(1), logits.shape[1])
    probabilities = softmax(logits, 1)
    for _ in range(VOTING_ROUNDS):
        probabilities = softmax(
            final := balanced(logits + votes @ probabilities, stiffness * settings.joint_balancing), 1
        )
    probabilities = softmax(final / settings.softening, 1)
    agreed &= probabilities.argmax(1) == own.argmax(1)
    count = len(unlabelled)
    return replace(candidate, labels=SoftLabels(probabilities[:count], agreed[:count], trusted))


def balanced(logits: np.ndarray, stiffness: float) -> np.ndarray:
    """With an offset for each class that pulls their shares towards even. Unsure frames give way first."""
    offsets = np.zeros(logits.shape[1], logits.dtype)
    for _ in range(BALANCING_STEPS):
        shares = softmax(logits + offsets, 1).mean(0) * len(offsets)
        offsets -= (stiffness * np.log(shares + RAREST_SHARE) + offsets) / (1 + stiffness)
    return logits + offsets


def neighbour_votes(places: np.ndarray, settings: Settings) -> np.ndarray:
    """How much each picture's label counts towards each other's. None votes for itself, or errors would only harden."""
    count, likeness = len(places), places @ places.T
    # Ridge regression on the features, for each picture from all the others.
    hat = likeness @ np.linalg.inv(likeness + settings.ridge * np.eye(count, dtype=places.dtype))
    regression = (hat - np.diag(hat.diagonal())) / (1 - hat.diagonal())[:, None]
    regression += (1 - regression.sum(1, keepdims=True)) / count
    np.fill_diagonal(likeness, -np.inf)
    near = np.zeros_like(likeness)
    np.put_along_axis(near, np.argsort(-likeness, 1)[:, : min(settings.neighbours, count // 4)], 1, 1)
    near *= near.T + ONE_WAY_NEIGHBOUR
    near /= np.maximum(near.sum(1, keepdims=True), 2)
    return settings.regression_vote * regression + settings.neighbour_vote * near


def _time_votes(pictures: list[Picture], answers: np.ndarray, classes: int) -> np.ndarray:
    """Where classes come in runs, each picture votes for the one before and the one after, as far as that holds."""
    order, votes = np.argsort([picture.frame_id for picture in pictures]), np.zeros((len(pictures),) * 2, np.float32)
    chance = np.square(np.bincount(answers) / len(answers)).sum()
    stays = np.mean(answers[order[1:]] == answers[order[:-1]]) - 2 * (chance * (1 - chance) / len(order)) ** 0.5
    stickiness = np.clip((stays - chance) / (1 - chance + 1e-6), 0, 0.9)
    votes[order[1:], order[:-1]] = np.log1p(classes * stickiness / (1 - stickiness)) / 2
    return votes + votes.T


def _lesson_of_labels(logits: np.ndarray, places: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """What the last pictures' labels say is wrong with `logits`, carried over to the pictures like them."""
    given, targets = torch.from_numpy(logits[-len(labels) :]), torch.from_numpy(labels)

    def loss(change: torch.Tensor) -> torch.Tensor:
        # A few labels miss most classes, so they may move pictures between classes but favour none overall.
        return forgiving_cross_entropy(given + (change - change.mean(0))[-len(labels) :], targets).sum()

    weight, _ = fit_linear(torch.from_numpy(places), logits.shape[1], loss, LABELS_PULL)
    return (places - places.mean(0)) @ weight.numpy().T


def _teachers_say(own: np.ndarray, teacher: np.ndarray) -> float:
    """Less than 1 where it is the more doubtful of the two, as on a meter's digits, which are unlike its photos."""
    ours, theirs = (1 - softmax(logits, 1).max(1).mean() + LEAST_DOUBT for logits in (own, teacher))
    return min(1.0, float(2 * ours / (ours + theirs)))


def _trust(own: np.ndarray, teacher: np.ndarray, unknown_share: float, settings: Settings) -> bool | None:
    """By Cohen's kappa. Two models that lean towards one class agree often, and that shows little."""
    count, classes = own.shape
    ours, theirs = own.argmax(1), teacher.argmax(1)
    chance = np.bincount(ours, minlength=classes) @ np.bincount(theirs, minlength=classes) / (count**2 + 1)
    agreed = ours == theirs
    kappa, error = (agreed.mean() - chance) / (1 - chance), agreed.std() / count**0.5 / (1 - chance)
    if kappa - error > settings.least_agreement or agreed.mean() >= NEARLY_ALL:
        return True
    # A model that is sure of itself, on pictures that it recognises, may only have a teacher that can't see them.
    is_unsure = softmax(own, 1).max(1).mean() < NEARLY_ALL or unknown_share >= NEARLY_ALL
    return False if is_unsure and kappa < settings.least_agreement and count >= FEWEST_TO_CONDEMN else None
