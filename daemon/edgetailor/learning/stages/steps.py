"""EdgeTailor's steps, at every exit: the buffer, balanced by SMOTE, with class-balanced replay of the source.

They refit the classifiers on cached features, so they need no backward pass through the network.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from edgetailor.learning.buffers import classes_of
from edgetailor.learning.metered import PASSES_WITH_GRADIENT
from edgetailor.learning.objectives import balanced_focal_loss, class_balance, forgiving_cross_entropy
from edgetailor.learning.smote import synthetic_samples
from edgetailor.learning.stages.contract import Candidate, Examples, Round
from edgetailor_models.bundle import Weights, classifier_names
from edgetailor_models.networks.linear import cross_entropy, fit_linear

STEPS = 30
LEARNED_PROBABILITY = 0.95
FRAMES_FOR_HALF_FADE = 100


def take_steps(candidate: Candidate, round: Round) -> Candidate:
    model, settings, labels = round.model, round.settings, candidate.labels
    # Features trained from scratch hold little that their classifier doesn't use, so only labels are news to them.
    pictures = round.pictures if labels and labels.trusted and model.bundle.manifest.pretrained else []
    if not (pictures or _doubts_a_label(candidate, round)):
        return candidate
    candidate = replace(candidate, replay=(replay := candidate.replay or _replay(candidate, round)))
    features = np.hstack(round.guard.features(candidate.backbone, pictures + round.labelled))
    soft = labels.probabilities[: len(pictures)] if labels else np.zeros((0, model.classes), np.float32)
    made, made_labels = synthetic_samples(features[: len(pictures)], soft.argmax(1), round.rng)
    targets = torch.from_numpy(np.vstack([np.eye(model.classes)[made_labels], soft])).float()
    shares = (targets * class_balance(targets.sum(0))).sum(1) * len(pictures) / max(1, len(targets))
    given, replayed = torch.from_numpy(classes_of(round.labelled)), torch.from_numpy(replay.labels)
    rows = torch.from_numpy(np.vstack([made, features, np.hstack(replay.features)]))
    # The more frames there are to learn from, the less of the old classifier's opinion is kept.
    kept = 1 - (1 - settings.least_kept) * len(features) / (len(features) + FRAMES_FOR_HALF_FADE)

    heads: Weights = {}
    for exit, inputs in enumerate(rows.split([each.shape[1] for each in replay.features], 1)):
        weight, bias = (kept * torch.from_numpy(each) for each in model.classifier(candidate.heads, exit))

        def loss(change: Tensor, old: Tensor = inputs @ weight.T + bias) -> Tensor:
            camera, labelled, source = (old + change).split([len(targets), len(given), len(replayed)])
            return (
                shares @ cross_entropy(camera, targets)
                + settings.label_weight * forgiving_cross_entropy(labelled, given).sum()
                + settings.replay_weight
                * balanced_focal_loss(source, replayed, replayed.bincount(minlength=model.classes))
            )

        model.spend(STEPS * (PASSES_WITH_GRADIENT - 1) * len(inputs) * weight.numel())
        changes = fit_linear(inputs, model.classes, loss, settings.pull, STEPS)
        fitted = ((old + change).numpy() for old, change in zip((weight, bias), changes, strict=True))
        heads |= dict(zip(classifier_names(exit), fitted, strict=True))
    counts = {"buffered": len(pictures), "labelled": len(given)}
    taught = [f"{count} {kind} frames" for kind, count in counts.items() if count]
    return replace(
        candidate, heads=heads, has_stepped=True, notes=(*candidate.notes, f"steps on {' and '.join(taught)}")
    )


def _doubts_a_label(candidate: Candidate, round: Round) -> bool:
    if not (labelled := round.labelled):
        return False
    probabilities = round.guard.read(candidate.weights, labelled).probabilities
    return bool(probabilities[np.arange(len(labelled)), classes_of(labelled)].min() < LEARNED_PROBABILITY)


def _replay(candidate: Candidate, round: Round) -> Examples:
    source = round.source
    if not candidate.backbone:
        return source.replay
    data = source.images(range(min(round.settings.replay_images, round.model.most_frames)))
    images = source.corrupt(source.corruption_of(round.buffer_frames), data.images, round.rng)
    return Examples(round.model.features(candidate.backbone, images), data.labels)
