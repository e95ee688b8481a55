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
FOLDS = 4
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
    inputs = rows.split([each.shape[1] for each in replay.features], 1)
    # The more frames there are to learn from, the less of the old classifier's opinion is kept.
    kept = 1 - (1 - settings.least_kept) * len(features) / (len(features) + FRAMES_FOR_HALF_FADE)

    def fit(exit: int, shares: Tensor) -> tuple[Tensor, Tensor]:
        weight, bias = (kept * torch.from_numpy(each) for each in model.classifier(candidate.heads, exit))
        old, counts = inputs[exit] @ weight.T + bias, replayed.bincount(minlength=model.classes)

        def loss(change: Tensor) -> Tensor:
            camera, labelled, source = (old + change).split([len(targets), len(given), len(replayed)])
            return (
                shares @ cross_entropy(camera, targets)
                + settings.label_weight * forgiving_cross_entropy(labelled, given).sum()
                + settings.replay_weight * balanced_focal_loss(source, replayed, counts)
            )

        model.spend(STEPS * (PASSES_WITH_GRADIENT - 1) * len(old) * weight.numel())
        weight_change, bias_change = fit_linear(inputs[exit], model.classes, loss, settings.pull, STEPS)
        return weight + weight_change, bias + bias_change

    heads: Weights = {}
    optimism, in_time = [], len(made) + np.argsort([picture.frame_id for picture in pictures])
    for exit in model.exits:
        weight, bias = fit(exit, shares)
        heads |= dict(zip(classifier_names(exit), (weight.numpy(), bias.numpy()), strict=True))
        if pictures and exit != model.exits[-1]:
            logits = inputs[exit] @ weight.T + bias
            for fold in map(torch.from_numpy, np.array_split(in_time, FOLDS)):
                # Synthetic samples would carry the fold's pictures back in.
                weight, bias = fit(exit, shares.index_fill(0, torch.cat([torch.arange(len(made)), fold]), 0))
                logits[fold] -= inputs[exit][fold] @ weight.T + bias
            optimism.append(logits[len(made) : len(targets)].numpy())
    counts = {"buffered": len(pictures), "labelled": len(given)}
    taught = [f"{count} {kind} frames" for kind, count in counts.items() if count]
    notes = (*candidate.notes, f"steps on {' and '.join(taught)}")
    return replace(candidate, heads=heads, optimism=tuple(optimism), has_stepped=True, notes=notes)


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
