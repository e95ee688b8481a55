"""A corruption model of the camera: it degrades source images the way the camera's frames are degraded."""

from dataclasses import dataclass

import numpy as np

from edgetailor.learning.detect.spectra import SHELLS, Spectra
from edgetailor_models.data.preprocess import like

NOISE_SHARES = np.array([0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 1])
COARSE_SHELLS = 2  # too few coefficients to tell noise from picture
COARSE_GAIN_LIMIT = 1.5
NOISY_SHARE = 0.1
CLASS_MIX_ERROR = 0.06  # of the source's spread
WHITE_NOISE_PULL = 15.0
TINY = 1e-3


@dataclass(frozen=True)
class Corruption:
    """Between two changes of colour axes, each coefficient is scaled by `gain` and has Gaussian `noise` added."""

    source: "Palette"
    gain: np.ndarray
    noise: np.ndarray
    target: "Palette"

    def degrade(self, spectra: Spectra, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        clean = self.source.remove(spectra.transform(images))
        noisy = self.gain * clean + self.noise * rng.standard_normal(clean.shape, np.float32)
        return like(images, spectra.invert(self.target.restore(noisy)))


@dataclass(frozen=True)
class Palette:
    """The mean colour of a set of frames, and the tint that follows brightness, as under a coloured lamp."""

    level: np.ndarray
    tint: np.ndarray

    @classmethod
    def of(cls, spectra: Spectra, coefficients: np.ndarray) -> "Palette":
        level = np.zeros_like(coefficients[0])
        level[:, 0] = coefficients[..., 0].mean(0)
        detail = coefficients[..., spectra.is_outline]
        with_brightness = (detail * detail[:, :1]).mean((0, 2))
        tint = with_brightness / (with_brightness[0] + TINY)
        tint[0] = 0
        return cls(level, tint[:, None])

    def remove(self, coefficients: np.ndarray) -> np.ndarray:
        centred = coefficients - self.level
        return centred - self.tint * centred[:, :1]

    def restore(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients + self.tint * coefficients[:, :1] + self.level


class CorruptionFitter:
    """Splits a change in power into gain and noise, without pairs of frames.

    A shell's power varies widely from picture to picture, and noise is alike in all of them. So the less the
    power varies, the more of it is noise.
    """

    def __init__(self, spectra: Spectra, source: np.ndarray) -> None:
        """`source` and the argument of `fit` are spectra."""
        self._spectra = spectra
        self._palette = Palette.of(spectra, source)
        centred = self._palette.remove(source)
        self._power = np.square(centred).mean(0) + TINY
        unit = centred / np.sqrt(self._power @ spectra.to_shells)[:, spectra.shell_of]
        noise = np.random.default_rng(0).standard_normal(unit.shape, np.float32)
        mixtures = (unit * (1 - share) ** 0.5 + noise * share**0.5 for share in NOISE_SHARES.tolist())
        self._spread_by_noise_share = np.stack([self._spread(mixture) for mixture in mixtures])

    def fit(self, target: np.ndarray) -> Corruption:
        spectra = self._spectra
        palette = Palette.of(spectra, target)
        centred = palette.remove(target)
        power = np.square(centred).mean(0) + TINY
        shell_power = power @ spectra.to_shells
        picture_share = self._picture_share(shell_power, self._noise_share(centred, shell_power))[:, spectra.shell_of]

        # Centred subjects leave peaks and nulls in a spectrum, which a ratio of single coefficients would blow up.
        smooth_power = spectra.smooth(power)
        change = smooth_power / spectra.smooth(self._power)
        change *= (shell_power / (change * self._power @ spectra.to_shells))[:, spectra.shell_of]
        gain, noise = np.sqrt(change * picture_share), np.sqrt(smooth_power * (1 - picture_share))
        return Corruption(self._palette, gain, noise, palette)

    def _noise_share(self, centred: np.ndarray, shell_power: np.ndarray) -> np.ndarray:
        """From the finest shell inwards. Where the spread can't tell, the noise is taken to be white."""
        spread, curves = self._spread(centred), self._spread_by_noise_share
        error = spread / (2 * len(centred)) ** 0.5 + CLASS_MIX_ERROR * curves[0] + 1e-6
        misfit = np.square((curves - spread) / error)
        shares, white = np.zeros_like(shell_power), np.zeros(len(shell_power))
        for shell in reversed(range(SHELLS)):
            surprise = WHITE_NOISE_PULL * np.abs(NOISE_SHARES[:, None] - white / shell_power[:, shell])
            shares[:, shell] = NOISE_SHARES[(misfit[..., shell] + surprise).argmin(0)]
            white = shares[:, shell] * shell_power[:, shell]
        return shares

    def _picture_share(self, shell_power: np.ndarray, noise_share: np.ndarray) -> np.ndarray:
        ratio = shell_power / (self._power @ self._spectra.to_shells)
        kept = ratio * (1 - noise_share)
        kept[:, :COARSE_SHELLS] = COARSE_GAIN_LIMIT * kept[:, COARSE_SHELLS : COARSE_SHELLS + 2].max(1, keepdims=True)
        for shell in range(COARSE_SHELLS + 1, SHELLS):
            # Under noise the picture's part is ill measured. Take it to be no more than in the shell before.
            noisy = noise_share[:, shell] >= NOISY_SHARE
            kept[noisy, shell] = kept[noisy, shell - 1 : shell + 1].min(1)
        return (kept / ratio).clip(0, 1)

    def _spread(self, coefficients: np.ndarray) -> np.ndarray:
        power = np.square(coefficients) @ self._spectra.to_shells
        return np.log(power + 1e-4 * power.mean(0) + 1e-12).std(0)
