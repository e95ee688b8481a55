"""Makes `confidence` and `unknown` follow the camera, where both models agree enough to say what it shows."""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from edgetailor.learning.stages.contract import Candidate, Round
from edgetailor_models.bundle import classifier_names

SCALES = np.geomspace(0.3, 3, 41)
SCALE_PRIOR = 4.0  # in frames, pulling the scale towards 1


def calibrate(candidate: Candidate, round: Round) -> Candidate:
    model, labels, heads = round.model, candidate.labels, dict(candidate.heads)
    if not (labels and labels.trusted and labels.agreed.any()):
        return candidate
    features = round.guard.features(candidate.backbone, round.pictures + round.head_guard.held_back)
    held, agreed = slice(len(round.pictures), None), labels.agreed
    for exit, source in enumerate(model.geometry):
        logits = model.logits(candidate.heads, features, exit)
        scale = best_scale(logits[held], labels.probabilities[held])
        scaled = (scale * each for each in model.classifier(candidate.heads, exit))
        heads |= dict(zip(classifier_names(exit), scaled, strict=True))
        # A class that neither model knows gets little agreement, so it stays outside the limit.
        moved = source.followed(features[exit][agreed], logits.argmax(1)[agreed], round.settings.false_unknown_share)
        heads |= {name: value for name, value in moved.to_statistics(exit).items() if value is not source.whitener}
    return replace(candidate, heads=heads, notes=candidate.notes or ("confidence fitted to the camera",))


def best_scale(logits: np.ndarray, targets: np.ndarray) -> float:
    """Temperature scaling."""
    losses = -(log_softmax(SCALES[:, None, None] * logits, 2) * targets).sum((1, 2))
    return float(SCALES[(losses + SCALE_PRIOR * np.log(SCALES) ** 2).argmin()])
