"""The one preprocessor, shared by training, evaluation and serving. It needs no torch."""

import struct
from functools import cached_property
from typing import Annotated

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from edgetailor_client.frames import as_rgb

Deviation = Annotated[FiniteFloat, Field(gt=0)]

# Box-reduce first, down to this multiple of the target. From 3 up, the result is all but that of a plain resize.
REDUCING_GAP = 3.0
MOST_ROWS_A_SUM = 256  # more would overflow 16 bits

# What Pillow raises on a damaged file.
DECODING_ERRORS = (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError)


class InputSpec(BaseModel):
    """Frames are squashed to `size` pixels square, then scaled as `(x / 255 - mean) / std` for R, G and B."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    size: int = Field(ge=8, le=1024)
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    std: tuple[Deviation, Deviation, Deviation]

    @classmethod
    def fitted_to(cls, frames: np.ndarray) -> "InputSpec":
        pixels = frames[:: max(1, len(frames) // 2000)].reshape(-1, 3) / 255
        mean, std = pixels.mean(0).round(3), pixels.std(0).round(3).clip(min=0.01)
        return cls(size=frames.shape[1], mean=tuple(mean), std=tuple(std))

    @cached_property
    def _scale_and_shift(self) -> tuple[np.ndarray, np.ndarray]:
        mean, std = np.array([self.mean, self.std], np.float32)[..., None, None]
        return 1 / (255 * std), -mean / std

    def normalise(self, frames: np.ndarray) -> np.ndarray:
        """(N, H, W, 3) frames on the 0 to 255 scale become (N, 3, H, W) float32."""
        scale, shift = self._scale_and_shift
        planes = frames.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        planes *= scale
        planes += shift
        return planes


def frame_from_image(image: Image.Image, size: int) -> np.ndarray:
    """Decode an opened image to upright (size, size, 3) RGB bytes."""
    least = int(size * REDUCING_GAP)
    image.draft(None, (least, least))
    ImageOps.exif_transpose(image, in_place=True)
    return frame_from_pixels(np.asarray(as_rgb(image)), size)


def frame_from_pixels(pixels: np.ndarray, size: int) -> np.ndarray:
    """Bring (H, W) or (H, W, 3) bytes to (size, size, 3)."""
    height, width = pixels.shape[:2]
    if (height, width) != (size, size):
        factor = min(max(1, int(height / size / REDUCING_GAP)), MOST_ROWS_A_SUM)
        image, whole = Image.fromarray(_average_rows(pixels, factor)), (0, 0, width, height / factor)
        pixels = np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, whole, REDUCING_GAP))
    return pixels if pixels.ndim == 3 else np.repeat(pixels[..., None], 3, axis=2)


def _average_rows(pixels: np.ndarray, factor: int) -> np.ndarray:
    """NumPy does this in less time than Pillow takes to copy a large frame in."""
    if factor == 1:
        return pixels
    even, rest = np.split(pixels, [len(pixels) // factor * factor])
    rows = (even.reshape(-1, factor, *pixels.shape[1:]).sum(1, np.uint16) + factor // 2) // factor
    last = [rest.mean(0, keepdims=True).round()] if len(rest) else []
    return np.concatenate([rows, *last], dtype=np.uint8, casting="unsafe")
