"""The default method's tuned numbers. Counts are of pictures, which are frames that are not repeats."""

from dataclasses import dataclass
from typing import NamedTuple


class Rehearsal(NamedTuple):
    pictures: int  # it is due once the condition has shown this many
    images: range  # which replay images are rehearsed
    rate: float
    statistics_rate: float


@dataclass(frozen=True)
class Settings:
    # Detecting
    remembered_conditions: int = 12
    sudden_window: int = 6
    gradual_windows: tuple[int, ...] = (20, 48)
    pictures_to_identify: int = 8
    profile_pictures: int = 256
    short_stay: int = 160  # a condition that ends sooner widens the tolerance of those that follow
    slack_growth: float = 1.5
    slack_decay: float = 0.9995
    most_slack: float = 6.0
    source_odds: float = 12.0  # in nats; a frame this much likelier under the source suspends the weights
    contrast_step: float = 0.4  # in log power: a fifth more or less light

    # Buffering
    buffer_capacity: int = 96
    held_back_capacity: int = 48
    hold_back_every: int = 3
    taught_capacity: int = 384
    kept_labels: int = 256
    labels_in_use: int = 96
    mix_memory: int = 1500

    # When to learn. A quick rehearsal comes first, then better ones as the buffer fills.
    rehearsals: tuple[Rehearsal, ...] = (
        Rehearsal(16, range(48), 1.0, 0.0),
        Rehearsal(48, range(48, 176), 1.0, 0.25),
        Rehearsal(200, range(176, 368), 0.65, 0.45),
    )
    retry_growth: int = 3  # the last is repeated, this many times later, if it failed or saw too few classes
    narrow_buffer: float = 0.15  # one class fills more than this share, beyond its even part
    teacher_batch: int = 8
    repeat_interval: int = 12  # frames
    fewest_taught: int = 16
    taught_growth: float = 1.4  # between rounds
    taught_for_health: int = 64  # for a model trained from scratch, to which the teacher only gives an opinion
    seconds_before_health: float = 15.0
    tail_gain: int = 32  # once the teacher has seen enough, this many more rare frames earn a round
    audit_pictures: int = 16
    audit_intervals: tuple[int, int] = (256, 8192)  # frames: the first, which doubles up to the last
    tending_interval: int = 48

    # Labelling frames
    own_balancing: float = 1.0
    joint_balancing: float = 1.5
    lone_stiffness: float = 0.7  # of the balancing, where there is no teacher to disagree with
    usual_disagreement: float = 0.4
    teacher_weight: float = 1.5  # in the features that say which frames are alike
    ridge: float = 0.5
    regression_vote: float = 6.0
    neighbours: int = 10
    neighbour_vote: float = 4.0
    softening: float = 1.5  # the votes repeat each other, so their sum is too sure
    least_agreement: float = 0.2  # Cohen's kappa between the model and the teacher

    # EdgeTailor's steps. Weights are in frames.
    replay_images: int = 300
    replay_weight: float = 80.0
    label_weight: float = 4.0
    pull: float = 0.02
    least_kept: float = 0.2  # the share of the old logits that stays, however many the frames
    logit_adjustment: float = 0.4
    false_unknown_share: float = 0.02
    strange_share: float = 0.15

    # The guard
    least_gain: float = 0.05
    ample_gain: float = 0.15
    doubt: float = 0.25  # the further gain asked for, each time that the slack doubles
    decisive_labels: int = 2
    clearer_by: float = 0.2
