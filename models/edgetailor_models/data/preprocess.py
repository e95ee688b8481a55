"""The one preprocessor, shared by training, evaluation and serving. It needs no torch.

A frame is (height, width, channels) on the 0 to 255 scale: bytes for a picture, and float32 for a sensor.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from edgetailor_client.errors import BadFrame
from edgetailor_client.shrinking import resize, resize_rows
from edgetailor_models.data.layout import Layout

FITTING_VALUES = 6_000_000


class Framing(BaseModel):
    """How any input becomes a frame. Images are squashed to size. A sensor's `low` becomes 0 and its `high` 255."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    layout: Layout = Layout.RGB
    height: int = Field(ge=1, le=1024)
    width: int = Field(ge=8, le=4096)
    low: tuple[FiniteFloat, ...] = Field(default=(0.0,) * 3, min_length=1)
    high: tuple[FiniteFloat, ...] = (255.0,) * 3

    @classmethod
    def rgb(cls, size: int) -> "Framing":
        return cls(height=size, width=size)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, len(self.low)

    @cached_property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.layout is Layout.RGB else np.float32)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def from_file(self, content: bytes | memoryview) -> np.ndarray:
        from edgetailor_client.pictures import open_picture, pixels_of  # its plug-ins take a while to load

        image = open_picture(content, self.shape[:2])
        if self.layout is not Layout.RGB:
            return self.from_array(pixels_of(image))

        def read(top: int, bottom: int) -> np.ndarray:
            """In bands, or converting a large image would take three more copies of it."""
            return as_bytes(pixels_of(image.crop((0, top, image.width, bottom))))

        return self.from_array(resize_rows(read, (image.height, image.width), self.shape[:2]))

    def from_array(self, values: np.ndarray) -> np.ndarray:
        """Raises BadFrame, naming what the model takes."""
        if self.layout is not Layout.RGB:
            return self._from_readings(values)
        if values.shape == self.shape and values.dtype == self.dtype:
            return values
        if values.ndim < 2 or values.shape[2:] not in ((3,), (1,), ()) or not values.size:
            raise BadFrame(f"shape {values.shape} is not an image's; give (height, width, 3) or (height, width)")
        pixels = resize(as_bytes(values), self.shape[:2])
        return pixels if pixels.shape == self.shape else np.atleast_3d(pixels).repeat(3, 2)

    def resized(self, frame: np.ndarray) -> np.ndarray:
        """(H, W, C) floats of any size."""
        if frame.shape == self.shape:
            return frame
        planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in frame.transpose(2, 0, 1))
        return np.dstack(
            [np.asarray(plane.resize((self.width, self.height), Image.Resampling.BILINEAR)) for plane in planes]
        )

    def to_array(self, frame: np.ndarray) -> np.ndarray:
        """Back in the sensor's own units and layout, as `from_array` takes it."""
        if self.layout is Layout.RGB:
            return frame
        values = (frame / 255 * np.subtract(self.high, self.low) + self.low).astype(np.float32)
        return {Layout.TIME_CHANNELS: values[0], Layout.CHANNELS_TIME: values[0].T}.get(self.layout, values)

    def _from_readings(self, values: np.ndarray) -> np.ndarray:
        arranged = self.layout.arrange(values)
        # Stretching a window in time would change its frequencies, so it must have the length trained on.
        fits = arranged.shape == self.shape if self.layout.is_series else arranged.shape[2:] == self.shape[2:]
        if not fits or not values.size:
            raise BadFrame(f"shape {values.shape} doesn't fit; the model takes {self.layout.describe(self.shape)}")
        if values.dtype.kind not in "fiu" or (values.dtype == np.uint8 and max(self.high) > 2 * 255):
            raise BadFrame(f"{values.dtype} can't hold this sensor's readings, which reach {max(self.high):g}")
        with np.errstate(over="ignore", invalid="ignore"):
            frame = ((arranged - np.array(self.low)) * (255 / np.subtract(self.high, self.low))).astype(np.float32)
        if not np.abs(frame).max() < 1e9:
            raise BadFrame("the frame holds NaN, infinite or absurdly large values")
        return self.resized(frame)


class InputSpec(Framing):
    """The network sees `(frame / 255 - mean) / std`, for each channel."""

    mean: tuple[FiniteFloat, ...]
    std: tuple[Annotated[FiniteFloat, Field(gt=0)], ...]

    @model_validator(mode="after")
    def _has_each_channel(self) -> "InputSpec":
        if len({len(self.low), len(self.high), len(self.mean), len(self.std)}) != 1:
            raise ValueError("low, high, mean and std need one value a channel")
        return self

    @classmethod
    def fitted_to(cls, framing: Framing, frames: np.ndarray) -> "InputSpec":
        values = frames[:: max(1, frames.size // FITTING_VALUES)].reshape(-1, frames.shape[-1]) / np.float64(255)
        mean, std = values.mean(0).round(3), values.std(0).round(3).clip(min=0.01)
        return cls(**framing.model_dump(), mean=tuple(mean), std=tuple(std))

    @cached_property
    def _scale_and_shift(self) -> tuple[np.ndarray, np.ndarray]:
        mean, std = np.array([self.mean, self.std], np.float32)[:, :, None, None]
        return 1 / (255 * std), -mean / std

    def normalise(self, frames: np.ndarray) -> np.ndarray:
        """(N, H, W, C) frames become (N, C, H, W) float32."""
        return self._rescale(frames.transpose(0, 3, 1, 2).astype(np.float32, order="C"))

    def normalise_each(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        """The same, a frame at a time, so that each stays in the processor's cache."""
        images = np.empty((len(frames), len(self.mean), self.height, self.width), np.float32)
        for index, frame in enumerate(frames):
            images[index] = frame.transpose(2, 0, 1)
            self._rescale(images[index])
        return images

    def _rescale(self, planes: np.ndarray) -> np.ndarray:
        scale, shift = self._scale_and_shift
        planes *= scale
        planes += shift
        return planes


def like(frames: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Computed `values`, as a camera or sensor that made `frames` would have given them."""
    return (values.clip(0, 255).round() if frames.dtype == np.uint8 else values).astype(frames.dtype)


def as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:
        return (pixels >> 8).astype(np.uint8)
    if pixels.dtype.kind != "f":
        raise BadFrame(f"{pixels.dtype} is not a picture's type; give uint8, uint16, or floats from 0 to 1")
    low, high = float(pixels.min()), float(pixels.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        raise BadFrame("the frame holds NaN or infinite values")
    if low < -0.5 / 255 or high >= 255.5 / 255:
        raise BadFrame(f"a float picture must lie from 0 to 1, not {low:g} to {high:g}; scale it, or give uint8")
    return (pixels * 255).round().astype(np.uint8)
