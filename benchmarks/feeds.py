"""Large frames for the timed benchmarks."""

import io

import numpy as np
from PIL import Image


def enlarged(frames: np.ndarray) -> list[np.ndarray]:
    """To 1080p, with the grain of a sensor."""
    grain = np.random.default_rng(0).integers(-3, 4, (1080, 1920, 1), np.int16)
    large = (np.asarray(Image.fromarray(frame).resize((1920, 1080), Image.Resampling.BICUBIC)) for frame in frames)
    return [(frame + grain).clip(0, 255).astype(np.uint8) for frame in large]


def as_jpeg(frame: np.ndarray) -> bytes:
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()
