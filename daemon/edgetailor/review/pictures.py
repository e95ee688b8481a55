"""Any frame as something that a browser can show."""

import base64
import io

import numpy as np
from PIL import Image, ImageDraw

from edgetailor_models.data.layout import Layout

PLOT_SIDE = 256
TRACE_COLOURS = ("#76b900", "#3fb5e0", "#e5b000", "#f05050", "#c080ff", "#ffffff")


def data_url(values: np.ndarray, layout: Layout) -> str:
    if values.dtype == np.uint8:
        image = Image.fromarray(values)
    else:
        frame = layout.arrange(values) if values.ndim < 3 else values
        unit = (frame - frame.min()) / (np.ptp(frame) or 1)
        image = _traces(unit[0]) if len(unit) == 1 else Image.fromarray((255 * unit.mean(2)).astype(np.uint8))
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _traces(series: np.ndarray) -> Image.Image:
    image = Image.new("RGB", (PLOT_SIDE, PLOT_SIDE), "#101214")
    times = np.linspace(0, PLOT_SIDE - 1, len(series))
    for channel, colour in zip(series.T, TRACE_COLOURS, strict=False):
        ImageDraw.Draw(image).line(np.c_[times, (1 - channel) * (PLOT_SIDE - 1)].ravel().tolist(), colour)
    return image
