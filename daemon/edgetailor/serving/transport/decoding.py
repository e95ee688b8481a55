"""Checks a frame from the wire, and brings it to the model's size."""

import io
import math
import warnings

import numpy as np
from PIL import Image

from edgetailor_client.errors import BadFrame, BadMessage, StaleShrink, TooLarge, UndecodableImage
from edgetailor_client.protocol import MAX_PIXELS, Message, check_payload_size
from edgetailor_client.shrinking import row_factor
from edgetailor_models.data.layout import Layout
from edgetailor_models.data.preprocess import DECODING_ERRORS, Framing

DTYPE_NAMES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float32", "float64")
DTYPES = {name: np.dtype(name).newbyteorder("<") for name in DTYPE_NAMES}
MAX_SIDE = 65536
MAX_PNG_PIXELS = 36_000_000  # unlike a JPEG it must be decoded at full size, and a small file can hold a huge one

# Pillow warns of images that are refused below anyway, and of odd metadata. A warning a frame would flood the log.
warnings.filterwarnings("ignore", module="PIL")


def decode_frame(header: Message, payload: bytes | memoryview, framing: Framing) -> np.ndarray:
    check_payload_size(len(payload))
    order = header.get("format")
    if order == "encoded":
        return _decode_file(payload, framing)
    if order not in ("rgb", "bgr"):
        raise BadMessage("format (the SDK's colour) must be 'rgb', 'bgr' or 'encoded'")
    values = _read_array(header, payload)
    frame = _finish_shrinking(values, header["shrunk"], framing) if "shrunk" in header else framing.from_array(values)
    return frame[..., ::-1] if order == "bgr" and framing.layout is Layout.RGB else frame


def _read_array(header: Message, payload: bytes | memoryview) -> np.ndarray:
    shape, dtype_name = header.get("shape"), header.get("dtype")
    if type(shape) is not list or set(map(type, shape)) - {int}:
        raise BadMessage("shape must be a list of integers")
    if not 0 < len(shape) <= 3 or min(shape) < 1:
        raise BadFrame(f"shape {shape[:5]} is not a frame's; send one frame, such as (height, width, 3)")
    _check_size(*[*shape, 1][1::-1])
    if type(dtype_name) is not str or dtype_name not in DTYPES:
        raise BadFrame(f"dtype {dtype_name!r:.40} is not supported; send one of {', '.join(DTYPES)}")
    dtype = DTYPES[dtype_name]
    if (expected := math.prod(shape) * dtype.itemsize) != len(payload):
        raise BadFrame(f"shape {shape} of {dtype_name} takes {expected} bytes, but the payload has {len(payload)}")
    return np.frombuffer(payload, dtype).reshape(shape)


def _finish_shrinking(pixels: np.ndarray, shrunk: object, framing: Framing) -> np.ndarray:
    if type(shrunk) is not list or list(map(type, shrunk)) != [int, int] or min(shrunk) < 1:
        raise BadMessage("shrunk must be two positive integers: the first height, and the rows averaged")
    height, factor = shrunk
    if framing.layout is not Layout.RGB or factor != row_factor(height, framing.height):
        raise StaleShrink("the frame was shrunk for another model; send it whole")
    if (
        pixels.dtype != np.uint8
        or pixels.ndim < 2
        or pixels.shape[2:] not in ((3,), (1,), ())
        or len(pixels) != -(-height // factor)
    ):
        raise BadFrame(
            f"shape {pixels.shape} is not that of an image shrunk from {height} rows; send (height, width, 3)"
        )
    _check_size(pixels.shape[1], height)
    return framing.from_averaged_rows(pixels, height / factor)


def _decode_file(payload: bytes | memoryview, framing: Framing) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(payload), formats=("JPEG", "PNG")) as image:
            _check_size(*image.size, MAX_PNG_PIXELS if image.format == "PNG" else MAX_PIXELS)
            return framing.from_image(image)
    except Image.DecompressionBombError as error:
        raise TooLarge(f"the image is far over the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise UndecodableImage("cannot decode the payload: it is neither JPEG nor PNG") from error
    except DECODING_ERRORS as error:
        raise UndecodableImage(f"cannot decode the image: {error}") from error


def _check_size(width: int, height: int, most: int = MAX_PIXELS) -> None:
    if width * height > most or max(width, height) > MAX_SIDE:
        raise TooLarge(f"{width}x{height} is over the limit of {most:,} pixels, or {MAX_SIDE:,} a side")
