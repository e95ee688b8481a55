"""A visit's best frame as a file: a JPEG that a person can make out, or a sensor's own values."""

import io
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from edgetailor.serving.visits import Original
from edgetailor_client.errors import EdgetailorError
from edgetailor_client.pictures import open_picture, pixels_of
from edgetailor_models.data.layout import Layout
from edgetailor_models.data.preprocess import Framing, as_bytes

SIDES = (320, 640)  # the least and the most of the longer one
QUALITY = 80
WIDEST = 8.0


class Snapshot(NamedTuple):
    suffix: str
    content: bytes


def snapshot_of(frame: np.ndarray, original: Original, framing: Framing) -> Snapshot:
    file = io.BytesIO()
    if framing.layout is not Layout.RGB:
        np.save(file, framing.to_array(frame))
        return Snapshot(".npy", file.getvalue())
    pixels = frame
    with suppress(EdgetailorError):
        if not isinstance(original, float):
            whole = original if isinstance(original, np.ndarray) else pixels_of(open_picture(original, (180, 320)))
            pixels = as_bytes(whole)
    image = Image.fromarray(pixels if pixels.shape[2:] == (3,) else pixels.reshape(pixels.shape[:2]))
    aspect = min(max(original if isinstance(original, float) else image.width / image.height, 1 / WIDEST), WIDEST)
    longer = min(max(*image.size, SIDES[0]), SIDES[1])
    size = round(longer * min(1, aspect)), round(longer / max(1, aspect))
    image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1).save(file, "JPEG", quality=QUALITY)
    return Snapshot(".jpg", file.getvalue())
