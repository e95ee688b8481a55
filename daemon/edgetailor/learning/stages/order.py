"""The stages of a round, in order. To ablate one, leave it out; to add one, add a line."""

from edgetailor.learning.stages.adjustment import adjust_logits
from edgetailor.learning.stages.calibration import calibrate
from edgetailor.learning.stages.contract import Stage
from edgetailor.learning.stages.exits import calibrate_exits
from edgetailor.learning.stages.labelling import label_pictures
from edgetailor.learning.stages.rehearsal import rehearse
from edgetailor.learning.stages.selection import select_backbone
from edgetailor.learning.stages.statistics import match_statistics
from edgetailor.learning.stages.steps import take_steps

STAGES: tuple[Stage, ...] = (
    rehearse,
    match_statistics,
    select_backbone,
    label_pictures,
    take_steps,
    calibrate,
    adjust_logits,
    calibrate_exits,
)
