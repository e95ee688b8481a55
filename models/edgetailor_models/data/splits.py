"""Which images to hold out. Stills of one video, and bursts, are near-copies, and would flatter any figure."""

from typing import NamedTuple

import numpy as np

from edgetailor_models.data.labelled import Labelled

HELD_OUT_SHARE = 0.1
MOST_HELD_OUT = 10_000
STRETCHES = (3, 12)  # at most this many in a class, of at least this many images
IN_TIME = 0.9  # neighbouring files differ less than this share of what any two of a class do
THUMBNAIL_SIDE = 16
THUMBNAILS_AT_ONCE = 256
NEAR_COPY = 0.03  # the squared distance between two thumbnails, as a share of the usual one


class Splits(NamedTuple):
    kept: Labelled
    held_out: Labelled  # empty if every image has a near-copy


def hold_out(data: Labelled, share: float = HELD_OUT_SHARE) -> Splits:
    """Unbroken stretches of each class if the files are in order of time, and otherwise any. Less near-copies."""
    share, thumbnails = min(share, MOST_HELD_OUT / len(data.labels)), _thumbnails(data)
    limit, held, shuffled = NEAR_COPY * 2 * thumbnails.var(0).sum(), [], data.shuffled_by_class()
    ordered = [np.sort(members) for members in shuffled]
    is_in_time = _path_length(thumbnails, ordered) < IN_TIME * _path_length(thumbnails, shuffled)
    for members in ordered if is_in_time else shuffled:
        count = max(1, round(share * len(members)))
        parts = np.array_split(members, np.clip(count // STRETCHES[1], 1, STRETCHES[0]))
        stretches = [part[len(part) - count // len(parts) :] for part in parts]
        chosen = np.concatenate(stretches) if is_in_time else members[:count]
        ours, others = thumbnails[chosen], thumbnails[np.setdiff1d(members, chosen)]
        distances = np.square(ours).sum(1)[:, None] + np.square(others).sum(1) - 2 * ours @ others.T
        held.extend(chosen[distances.min(1, initial=np.inf) > limit])
    return Splits(data.subset(np.setdiff1d(np.arange(len(data.labels)), held)), data.subset(np.array(held, int)))


def _path_length(thumbnails: np.ndarray, classes: list[np.ndarray]) -> float:
    return sum(float(np.square(np.diff(thumbnails[members], axis=0)).sum()) for members in classes)


def _thumbnails(data: Labelled) -> np.ndarray:
    parts = []
    for start in range(0, len(data.labels), THUMBNAILS_AT_ONCE):
        frames = data.subset(np.arange(start, min(start + THUMBNAILS_AT_ONCE, len(data.labels)))).images
        for axis in (1, 2):
            # A series has one row, and keeps as many values as a picture does.
            cells = min(frames.shape[axis], THUMBNAIL_SIDE**2 // (frames.shape[1] if axis == 2 else THUMBNAIL_SIDE))
            frames = np.add.reduceat(frames, np.arange(cells) * frames.shape[axis] // cells, axis, np.float32)
        parts.append(frames.reshape(len(frames), -1))
    thumbnails = np.concatenate(parts)
    return thumbnails - thumbnails.mean(0)
