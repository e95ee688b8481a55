"""Keeps a rehearsed backbone only if it sees this camera better."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import entr

from edgetailor.learning.guard import Gain
from edgetailor.learning.stages.contract import Candidate, Round
from edgetailor_models.bundle import Weights

CLEARER_CONFIDENCE = 0.05
CLEARER_INFORMATION = 0.15  # nats
REPLACE_WITHIN = 0.1


def select_backbone(candidate: Candidate, round: Round) -> Candidate:
    incumbent, guard = round.incumbent, round.guard
    if round.rehearsal is None:
        return candidate
    is_last = round.rehearsal is round.settings.rehearsals[-1]
    is_new = candidate.backbone is not incumbent.backbone
    objection = _objection(candidate.backbone, round) if is_new else "too little of any picture survives"
    if not objection and incumbent.backbone and not is_last:
        # An early round may know less than the weights that this condition inherited.
        lead = guard.proxy_gain(incumbent.backbone).mean - guard.proxy_gain(candidate.backbone).mean
        objection = "the live version sees the held-back frames better" if lead > REPLACE_WITHIN else None
    if not objection:
        return replace(candidate, notes=(*candidate.notes, f"rehearsal on {len(round.buffer)} frames"))
    # What is live passed on a few frames. Now that there are enough, it must show its gain again.
    judge = partial(_objection, round=round) if is_last else lambda backbone: guard.validate(backbone).objection
    fallback = Candidate() if incumbent.backbone and judge(incumbent.backbone) else incumbent
    return replace(fallback, warm_start=candidate.warm_start, notes=(f"no new rehearsal, since {objection}",))


def sees_more_clearly(after: np.ndarray, before: np.ndarray) -> bool:
    """To rich features, new subjects, unlike a spoilt picture, can look like the source's and be no clearer."""
    surer = Gain.of(after.max(1) - before.max(1))
    return bool(
        surer.mean > max(CLEARER_CONFIDENCE, 2 * surer.error)
        or _information(after) - _information(before) > CLEARER_INFORMATION + 4 * surer.error
    )


def _objection(backbone: Weights, round: Round) -> str | None:
    guard = round.guard
    objection = guard.objection_to_backbone(backbone)
    if objection or not round.model.bundle.manifest.pretrained:
        return objection
    by_teacher = guard.teacher_gain(backbone, round.pictures + round.head_guard.held_back, {})
    if by_teacher and by_teacher.mean > 2 * by_teacher.error:
        return None
    after, before = (guard.read(each, round.buffer + guard.held_back).probabilities for each in (backbone, {}))
    return None if sees_more_clearly(after, before) else "it tells the classes apart no better than the frozen model"


def _information(probabilities: np.ndarray) -> float:
    return float(entr(probabilities.mean(0)).sum() - entr(probabilities).sum(1).mean())
