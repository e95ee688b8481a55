"""Checks a frame from the wire, and brings it to the model's size."""

import io
import math
import warnings

import numpy as np
from PIL import Image

from edgetailor_client.errors import BadFrame, BadMessage, TooLarge, UndecodableImage
from edgetailor_client.protocol import MAX_PIXELS, Message, check_payload_size
from edgetailor_models.preprocess import DECODING_ERRORS, frame_from_image, frame_from_pixels

DTYPES: dict[str, np.dtype] = {"uint8": np.dtype(np.uint8), "float32": np.dtype("<f4")}

# Pillow warns of images that are refused below anyway, and a warning a frame would flood the log.
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


def decode_frame(header: Message, payload: bytes | memoryview, size: int) -> np.ndarray:
    check_payload_size(len(payload))
    layout = header.get("format")
    if layout == "encoded":
        return _decode_file(payload, size)
    if layout not in ("rgb", "bgr"):
        raise BadMessage("format (the SDK's colour) must be 'rgb', 'bgr' or 'encoded'")
    frame = frame_from_pixels(_read_pixels(header, payload), size)
    return frame[..., ::-1] if layout == "bgr" else frame


def _read_pixels(header: Message, payload: bytes | memoryview) -> np.ndarray:
    shape, dtype_name = header.get("shape"), header.get("dtype")
    if type(shape) is not list or set(map(type, shape)) - {int}:
        raise BadMessage("shape must be a list of integers")
    if len(shape) < 2 or shape[2:] not in ([3], [1], []) or min(shape) < 1:
        raise BadFrame(f"shape {shape[:5]} is not an image's; send (height, width, 3) or (height, width)")
    _check_pixel_count(shape[1], shape[0])
    if type(dtype_name) is not str or dtype_name not in DTYPES:
        raise BadFrame(f"dtype {dtype_name!r:.40} is not supported; send uint8, or float32 from 0 to 1")
    dtype = DTYPES[dtype_name]
    if (expected := math.prod(shape) * dtype.itemsize) != len(payload):
        raise BadFrame(f"shape {shape} of {dtype_name} takes {expected} bytes, but the payload has {len(payload)}")
    pixels = np.frombuffer(payload, dtype).reshape(shape if shape[2:] == [3] else shape[:2])
    return pixels if dtype_name == "uint8" else _from_unit_floats(pixels)


def _from_unit_floats(pixels: np.ndarray) -> np.ndarray:
    low, high = float(pixels.min()), float(pixels.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        raise BadFrame("the frame holds NaN or infinite values")
    if low < -0.5 / 255 or high >= 255.5 / 255:
        raise BadFrame(f"a float frame must lie in the range 0 to 1, not {low:g} to {high:g}; scale it, or send uint8")
    return (pixels * 255).round().astype(np.uint8)


def _decode_file(payload: bytes | memoryview, size: int) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(payload), formats=("JPEG", "PNG")) as image:
            _check_pixel_count(*image.size)
            return frame_from_image(image, size)
    except Image.DecompressionBombError as error:
        raise TooLarge(f"the image is far over the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise UndecodableImage("cannot decode the payload: it is neither JPEG nor PNG") from error
    except DECODING_ERRORS as error:
        raise UndecodableImage(f"cannot decode the image: {error}") from error


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise TooLarge(f"{width}x{height} is over the limit of {MAX_PIXELS:,} pixels")
