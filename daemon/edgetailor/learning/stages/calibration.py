"""Makes `confidence` and `unknown` follow the camera, where both models agree enough to say what it shows."""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from edgetailor.learning.stages.contract import Candidate, Round
from edgetailor_models.bundle import classifier_names

SCALES = np.geomspace(0.3, 3, 41)
FEWEST_TO_PROBE = 150
AGREEMENT_TO_PROBE = 0.6  # a teacher that sees this camera badly is unsure of ordinary classes too
SCALE_PRIOR = 4.0  # in frames, pulling the scale towards 1


def calibrate(candidate: Candidate, round: Round) -> Candidate:
    model, labels, heads = round.model, candidate.labels, dict(candidate.heads)
    if not (labels and labels.trusted and labels.agreed.any() and (round.has_drifted or candidate.has_stepped)):
        return candidate
    features = round.guard.features(candidate.backbone, round.pictures + round.head_guard.held_back)
    held, pictures = slice(len(round.pictures), None), round.pictures + round.head_guard.held_back
    # A class that was never trained on gets a confident answer from the model, but the teacher is least sure of it.
    agreed, sureness = labels.agreed, np.array([picture.teacher_logits.max() for picture in pictures])
    strange = sureness < np.quantile(sureness, round.settings.strange_share)
    can_probe = len(pictures) >= FEWEST_TO_PROBE and agreed.mean() >= AGREEMENT_TO_PROBE
    optimism = list(candidate.optimism)
    for exit, source in enumerate(model.geometry):
        logits = model.logits(candidate.heads, features, exit)
        scale = best_scale(logits[held], labels.probabilities[held])
        optimism[exit : exit + 1] = [scale * each for each in optimism[exit : exit + 1]]
        scaled = (scale * each for each in model.classifier(candidate.heads, exit))
        heads |= dict(zip(classifier_names(exit), scaled, strict=True))
        moved = source.followed(features[exit][agreed], logits.argmax(1)[agreed], round.settings.false_unknown_share)
        if can_probe:
            model.spend(len(pictures) ** 2 * (features[exit].shape[1] + len(pictures)))
            moved = moved.with_probe(features[exit], strange)
        heads |= {name: value for name, value in moved.to_statistics(exit).items() if value is not source.whitener}
    return replace(candidate, heads=heads, optimism=tuple(optimism), notes=(*candidate.notes, "confidence refitted"))


def best_scale(logits: np.ndarray, targets: np.ndarray) -> float:
    """Temperature scaling."""
    losses = -(log_softmax(SCALES[:, None, None] * logits, 2) * targets).sum((1, 2))
    return float(SCALES[(losses + SCALE_PRIOR * np.log(SCALES) ** 2).argmin()])
