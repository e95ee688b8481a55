"""Frames in the frequency domain, where a camera's condition shows and its subject hardly does."""

import numpy as np
from scipy.fft import dct, dctn, idctn

from edgetailor_models.data.layout import Layout
from edgetailor_models.data.preprocess import Framing

SHELL_EDGES = np.array([1, 2, 4, 7, 11, 16, 23]) / 32
SHELLS = len(SHELL_EDGES) + 1
POWER_FLOOR = 0.25  # in squared grey levels: three times what rounding to bytes adds


class Spectra:
    """Cosine transforms of brightness and two colour differences, or of each of a sensor's channels.

    A shell holds the coefficients whose higher frequency, down or across, lies in one range.
    """

    def __init__(self, framing: Framing) -> None:
        height, width, channels = self._shape = framing.shape
        is_picture = framing.layout is Layout.RGB
        self._axes = [_Axis(length) for length in (height, width)]
        down, across = (axis.shell for axis in self._axes)
        # A sensor's channels may have nothing to do with each other.
        self._colours = _cosines(channels) if is_picture else np.eye(channels, dtype=np.float32)
        self.shell_of = np.maximum(down[:, None], across).ravel()
        self.to_shells = _averages(np.eye(SHELLS)[self.shell_of])
        self._fall = 1 / (1 + np.arange(height)[:, None] ** 2 + np.arange(width) ** 2).astype(np.float32).ravel()
        self.is_outline = (self.shell_of >= 2) & (self.shell_of <= 4)
        level = (down[:, None] <= 2) & (across >= 4)
        directions = [] if height == 1 else [_averages(np.c_[level.ravel(), level.T.ravel()])]
        self._to_signature = np.hstack([self.to_shells, *directions])
        self.macs = (
            channels * height * width * (min(height, 32) + min(width, 32) + channels + SHELLS)
        )  # a frame, one way

    def transform(self, frames: np.ndarray) -> np.ndarray:
        """(N, H, W, C) to (N, C, H * W)."""
        height, width, channels = self._shape
        planes = self._colours @ frames.reshape(len(frames), -1, channels).transpose(0, 2, 1).astype(np.float32)
        return dctn(planes.reshape(-1, channels, height, width), axes=(2, 3), norm="ortho").reshape(planes.shape)

    def invert(self, coefficients: np.ndarray) -> np.ndarray:
        height, width, channels = self._shape
        planes = idctn(coefficients.reshape(-1, channels, height, width), axes=(2, 3), norm="ortho")
        return planes.transpose(0, 2, 3, 1) @ self._colours

    def smooth(self, power: np.ndarray) -> np.ndarray:
        """Averages (C, H * W) powers over neighbouring frequencies, allowing for their fall. The level stands alone."""
        flat = (power / self._fall).reshape(len(power), *self._shape[:2])
        flat[:, 0, 0] = flat[:, :2, :2].reshape(len(power), -1)[:, 1:].mean(1)
        smooth = (self._axes[0].smoothing.T @ flat @ self._axes[1].smoothing).reshape(len(power), -1) * self._fall
        smooth[:, 0] = power[:, 0]
        return smooth

    def signatures(self, coefficients: np.ndarray) -> np.ndarray:
        """For each frame and channel: the mean level, then log power in each further shell and in two directions."""
        signatures = np.log(np.square(coefficients) @ self._to_signature + POWER_FLOOR)
        signatures[..., 0] = coefficients[..., 0] / (64 * coefficients.shape[-1] ** 0.5)
        return signatures

    def outlines(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mid-frequency brightness as a unit vector, which is alike for one scene in any light, and its log power."""
        detail = coefficients[:, 0, self.is_outline]
        length = np.linalg.norm(detail, axis=1) + 1e-6
        return detail / length[:, None], 2 * np.log(length)


class _Axis:
    def __init__(self, length: int) -> None:
        frequency = np.arange(length)
        # A short axis still needs a frequency in every shell.
        self.shell = np.searchsorted(np.maximum(SHELL_EDGES * length, np.arange(1, SHELLS)), frequency, side="right")
        self.smoothing = _averages(np.exp(-0.5 * ((frequency[:, None] - frequency) / (1 + frequency / 24)) ** 2))


def _cosines(length: int) -> np.ndarray:
    return dct(np.eye(length, dtype=np.float32), axis=0, norm="ortho")


def _averages(weights: np.ndarray) -> np.ndarray:
    return (weights / weights.sum(0)).astype(np.float32)
