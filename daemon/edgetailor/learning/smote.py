"""Borderline-SMOTE, for the everyday cases in which a tail class has a handful of samples."""

import numpy as np
from imblearn.over_sampling import BorderlineSMOTE

NEIGHBOURS = 5
DANGER_NEIGHBOURS = 10


def balanced_batch(
    frames: np.ndarray, labels: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`size` float frames, spread evenly over the classes present: real ones, then synthetic ones, then repeats."""
    wanted = np.resize(rng.permutation(np.unique(labels)), size)
    rows, batch = frames.reshape(len(frames), -1).astype(np.float32), []
    for label, count in zip(*np.unique(wanted, return_counts=True), strict=True):
        pool = np.concatenate([rng.permutation(rows[labels == label]), _synthesise(rows, labels == label, count, rng)])
        batch.append(pool[np.arange(count) % len(pool)])
    return np.concatenate(batch).reshape(size, *frames.shape[1:]), np.sort(wanted)


def synthetic_samples(rows: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Those that bring each tail class, one with under half an even share, up to that."""
    present = np.unique(labels)
    made = [_synthesise(rows, labels == label, len(rows) // len(present) // 2, rng) for label in present]
    return np.concatenate([rows[:0], *made]), np.repeat(present, [len(each) for each in made])


def _synthesise(rows: np.ndarray, in_class: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` less the real ones. There are none where no sample lies on a border."""
    if not 2 <= in_class.sum() < count or in_class.all():
        return rows[:0]
    smote = BorderlineSMOTE(
        sampling_strategy={1: int(count)},
        k_neighbors=min(NEIGHBOURS, int(in_class.sum()) - 1),
        m_neighbors=min(DANGER_NEIGHBOURS, len(rows) - 1),
        random_state=int(rng.integers(2**31)),
    )
    return smote.fit_resample(rows, in_class.astype(int))[0][len(rows) :]
