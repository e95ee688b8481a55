"""Any frame as something that a browser can show."""

import io

import numpy as np
from PIL import Image, ImageDraw

from edgetailor_models.data.layout import Layout

PLOT_SIDE = 256
TRACE_COLOURS = ("#76b900", "#3fb5e0", "#e5b000", "#f05050", "#c080ff", "#ffffff")


def jpeg_of(values: np.ndarray, layout: Layout) -> bytes:
    if values.dtype == np.uint8:
        image = Image.fromarray(values)
    else:
        frame = layout.arrange(values) if values.ndim < 3 else values
        unit = (frame - frame.min()) / (np.ptp(frame) or 1)
        image = _traces(unit[0]) if len(unit) == 1 else Image.fromarray((255 * unit.mean(2)).astype(np.uint8))
    image.save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return file.getvalue()


def _traces(series: np.ndarray) -> Image.Image:
    image = Image.new("RGB", (PLOT_SIDE, PLOT_SIDE), "#101214")
    times = np.linspace(0, PLOT_SIDE - 1, len(series))
    for channel, colour in zip(series.T, TRACE_COLOURS, strict=False):
        ImageDraw.Draw(image).line(np.c_[times, (1 - channel) * (PLOT_SIDE - 1)].ravel().tolist(), colour)
    return image
