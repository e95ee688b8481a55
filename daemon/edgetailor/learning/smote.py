"""Balances a batch with Borderline-SMOTE, in pixel space as the paper's authors do."""

import numpy as np
from imblearn.over_sampling import BorderlineSMOTE

NEIGHBOURS = 5
DANGER_NEIGHBOURS = 10


def balanced_batch(
    frames: np.ndarray, labels: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`size` float frames, spread evenly over the classes present."""
    present = np.unique(labels)
    wanted = np.resize(rng.permutation(present), size)
    rows = frames.reshape(len(frames), -1).astype(np.float32)
    counts = {int(label): int(np.sum(wanted == label)) for label in present}
    batch = np.concatenate([_draw(rows, labels == label, count, rng) for label, count in counts.items()])
    return batch.reshape(size, *frames.shape[1:]), np.sort(wanted)


def _draw(rows: np.ndarray, in_class: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Real samples first, then synthetic ones. Where SMOTE can make none, as is common for a tail class, repeats."""
    pool = rng.permutation(rows[in_class])
    if 2 <= len(pool) < count and not in_class.all():
        smote = BorderlineSMOTE(
            sampling_strategy={1: count},
            k_neighbors=min(NEIGHBOURS, len(pool) - 1),
            m_neighbors=min(DANGER_NEIGHBOURS, len(rows) - 1),
            random_state=int(rng.integers(2**31)),
        )
        pool = np.concatenate([pool, smote.fit_resample(rows, in_class.astype(int))[0][len(rows) :]])
    return pool[np.arange(count) % len(pool)]
