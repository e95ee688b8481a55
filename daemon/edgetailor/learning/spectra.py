"""Frames in the frequency domain, where a camera's condition shows and its subject hardly does."""

import numpy as np
from scipy.fft import dct

SHELL_EDGES = np.array([1, 2, 4, 7, 11, 16, 23]) / 32
SHELLS = len(SHELL_EDGES) + 1
POWER_FLOOR = 0.25  # in squared grey levels: three times what rounding to bytes adds
LEAST_STRUCTURE = 4.0


class Spectra:
    """Cosine transforms of brightness and two colour differences.

    A shell holds the coefficients whose higher frequency, down or across, lies in one range.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._cosines = dct(np.eye(size, dtype=np.float32), axis=0, norm="ortho")
        self._colours = dct(np.eye(3, dtype=np.float32), axis=0, norm="ortho")
        axis = np.searchsorted(SHELL_EDGES * size, np.arange(size), side="right")
        self.shell_of = np.maximum(axis[:, None], axis).ravel()
        self.to_shells = _averages(np.eye(SHELLS)[self.shell_of])
        frequency = np.arange(size)
        self._smoothing = _averages(np.exp(-0.5 * ((frequency[:, None] - frequency) / (1 + frequency / 24)) ** 2))
        self._fall = 1 / (1 + frequency[:, None] ** 2 + frequency**2).astype(np.float32).ravel()
        self.is_outline = (self.shell_of >= 2) & (self.shell_of <= 4)
        across = (axis[:, None] <= 2) & (axis >= 4)
        self._to_signature = np.c_[self.to_shells, _averages(np.c_[across.ravel(), across.T.ravel()])]
        self.macs = 3 * size**2 * (2 * size + 3 + SHELLS)  # for one frame, one way

    def transform(self, frames: np.ndarray) -> np.ndarray:
        """(N, H, W, 3) to (N, 3, H * W)."""
        planes = self._colours @ frames.reshape(len(frames), -1, 3).transpose(0, 2, 1).astype(np.float32)
        square = planes.reshape(-1, 3, self._size, self._size)
        return (self._cosines @ square @ self._cosines.T).reshape(planes.shape)

    def invert(self, coefficients: np.ndarray) -> np.ndarray:
        square = self._cosines.T @ coefficients.reshape(-1, 3, self._size, self._size) @ self._cosines
        return square.transpose(0, 2, 3, 1) @ self._colours

    def smooth(self, power: np.ndarray) -> np.ndarray:
        """Averages (3, H * W) powers over neighbouring frequencies, allowing for their fall. The level stands alone."""
        flat = (power / self._fall).reshape(3, self._size, self._size)
        flat[:, 0, 0] = flat[:, :2, :2].reshape(3, -1)[:, 1:].mean(1)
        smooth = (self._smoothing.T @ flat @ self._smoothing).reshape(3, -1) * self._fall
        smooth[:, 0] = power[:, 0]
        return smooth

    def signatures(self, coefficients: np.ndarray) -> np.ndarray:
        """For each frame and channel: the mean level, then log power in each further shell and in two directions."""
        signatures = np.log(np.square(coefficients) @ self._to_signature + POWER_FLOOR)
        signatures[..., 0] = coefficients[..., 0] / (64 * self._size)
        return signatures

    def has_structure(self, signatures: np.ndarray) -> np.ndarray:
        """Pictures have far more power in coarse detail than in fine. Noise and a covered lens don't."""
        brightness = np.exp(signatures[:, 0])
        return brightness[:, 1:3].mean(1) > LEAST_STRUCTURE * brightness[:, 4:6].mean(1)

    def outlines(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mid-frequency brightness as a unit vector, which is alike for one scene in any light, and its log power."""
        detail = coefficients[:, 0, self.is_outline]
        length = np.linalg.norm(detail, axis=1) + 1e-6
        return detail / length[:, None], 2 * np.log(length)


def _averages(weights: np.ndarray) -> np.ndarray:
    return (weights / weights.sum(0)).astype(np.float32)
