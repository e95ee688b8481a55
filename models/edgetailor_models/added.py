"""Classes that an operator added to a running model. Each has a detector of its own, beside the classifier."""

from typing import NamedTuple

import numpy as np
from safetensors import numpy as safetensors


class AddedClasses(NamedTuple):
    names: tuple[str, ...] = ()
    detectors: tuple[np.ndarray, ...] = ()  # for each exit, a row a class: weights for unit features, then a bias

    def extend(self, logits: np.ndarray, features: np.ndarray, exit: int) -> np.ndarray:
        """A detector gives the odds of its class against the likeliest of the model's own."""
        detector = self.detectors[exit]
        odds = detector[:, :-1].dot(features) / (float(features.dot(features)) ** 0.5 + 1e-12) + detector[:, -1]
        return np.concatenate([logits, logits.max() + odds])

    def rows(self) -> dict[str, list[np.ndarray]]:
        return {name: [each[index] for each in self.detectors] for index, name in enumerate(self.names)}

    @classmethod
    def of_rows(cls, rows: dict[str, list[np.ndarray]]) -> "AddedClasses":
        return cls(tuple(rows), tuple(np.stack(each).astype(np.float32) for each in zip(*rows.values(), strict=True)))

    def pack(self) -> bytes:
        return safetensors.save({f"{n:06} {name}": np.hstack(row) for n, (name, row) in enumerate(self.rows().items())})

    @classmethod
    def unpack(cls, content: bytes, widths: list[int]) -> "AddedClasses":
        """`widths` are those of each exit's features."""
        tensors, cuts = safetensors.load(content), np.cumsum(np.add(widths, 1))[:-1]
        return cls.of_rows({key.partition(" ")[2]: np.split(tensors[key], cuts) for key in sorted(tensors)})
