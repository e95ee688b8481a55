"""Logit adjustment: the classes that this camera sees most are made a little likelier."""

from dataclasses import replace

import numpy as np

from edgetailor.learning.metered import MeteredModel
from edgetailor.learning.stages.contract import Candidate, Round
from edgetailor_models.bundle import Weights, classifier_names

EVEN_COUNT = 20
EVEN_SHARE = 0.05


def adjust_logits(candidate: Candidate, round: Round) -> Candidate:
    if not (candidate.backbone or candidate.has_stepped):
        return candidate
    offsets = logit_offsets(round.class_counts, round.settings.logit_adjustment)
    return replace(candidate, heads=shifted(round.model, candidate.heads, offsets), logit_offsets=offsets)


def logit_offsets(class_counts: np.ndarray, share: float) -> np.ndarray:
    """The whole log prior would cost the tail its recall, so this is a `share` of it."""
    offsets = share * np.log(class_counts + EVEN_COUNT + EVEN_SHARE * class_counts.mean())
    return (offsets - offsets.mean()).astype(np.float32)


def shifted(model: MeteredModel, heads: Weights, offsets: np.ndarray | float) -> Weights:
    return heads | {classifier_names(exit)[1]: model.classifier(heads, exit)[1] + offsets for exit in model.exits}
