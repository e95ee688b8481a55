"""What the axes of a user's array mean."""

from enum import Enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


class Layout(str, Enum):
    RGB = "rgb"
    MAP = "map"  # thermal, depth, or any other channels over a height and a width
    TIME_CHANNELS = "time-channels"
    CHANNELS_TIME = "channels-time"

    @property
    def is_series(self) -> bool:
        return self in (Layout.TIME_CHANNELS, Layout.CHANNELS_TIME)

    def arrange(self, values: "np.ndarray") -> "np.ndarray":
        """As (height, width, channels), if `values` has the right number of axes. A series is one row."""
        if not self.is_series:
            return values[..., None] if values.ndim == 2 else values
        if values.ndim == 1:
            return values[None, :, None]
        return (values.T if self is Layout.CHANNELS_TIME else values)[None]

    def describe(self, shape: tuple[int, int, int]) -> str:
        _, steps, channels = shape
        return {
            Layout.TIME_CHANNELS: f"({steps} steps, {channels} channels)",
            Layout.CHANNELS_TIME: f"({channels} channels, {steps} steps)",
        }.get(self, f"(height, width, {channels})")
