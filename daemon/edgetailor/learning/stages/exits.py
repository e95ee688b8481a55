"""Sets the exits' thresholds for this camera, by how its frames' early answers agree with the last exit."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from edgetailor.learning.stages.contract import Candidate, Round
from edgetailor_models.bundle import threshold_name
from edgetailor_models.export.calibration import lowest_safe_thresholds

FEWEST_OF_A_CLASS = 10  # a rarer one weighs no more than this, or one frame would decide


def calibrate_exits(candidate: Candidate, round: Round) -> Candidate:
    """The bundle's thresholds say nothing of classifiers that were refitted to other pictures."""
    model, pictures = round.model, round.pictures + round.head_guard.held_back
    if not candidate.optimism:
        return candidate
    features = round.guard.features(candidate.backbone, pictures)
    logits = np.stack([model.logits(candidate.heads, features, exit) for exit in model.exits])
    logits[:-1, : len(round.pictures)] -= candidate.optimism
    probabilities = softmax(logits, 2)
    last, answers = probabilities[-1], probabilities.argmax(2)
    lost = last.max(1) - last[np.arange(len(last)), answers]
    # Once as the camera sees the classes, and once with the rare ones counting as much as the rest.
    even = 1 / np.maximum(np.bincount(answers[-1]), FEWEST_OF_A_CLASS)[answers[-1]]
    weightings = np.array([even * (round.class_counts[answers[-1]] + FEWEST_OF_A_CLASS), even])
    thresholds = lowest_safe_thresholds(probabilities.max(2), lost, weightings)
    found = {threshold_name(exit): np.array([value], np.float32) for exit, value in enumerate(thresholds)}
    return replace(candidate, heads=candidate.heads | found)
