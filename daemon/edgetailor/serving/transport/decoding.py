"""Checks a frame from the wire, and brings it to the model's size."""

import math

import numpy as np

from edgetailor.serving.visits import Original
from edgetailor_client.errors import BadFrame, BadMessage, StaleShrink
from edgetailor_client.pictures import check_size
from edgetailor_client.protocol import Message, check_payload_size
from edgetailor_models.data.layout import Layout
from edgetailor_models.data.preprocess import Framing

DTYPE_NAMES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float32", "float64")
DTYPES = {name: np.dtype(name).newbyteorder("<") for name in DTYPE_NAMES}


def decode_frame(header: Message, payload: bytes | memoryview, framing: Framing) -> tuple[np.ndarray, Original]:
    check_payload_size(len(payload))
    order = header.get("format")
    if order == "encoded":
        return framing.from_file(payload), payload
    if order not in ("rgb", "bgr"):
        raise BadMessage("format (the SDK's colour) must be 'rgb', 'bgr' or 'encoded'")
    values, first_size = _read_array(header, payload), header.get("resized")
    if first_size is not None and not _is_size(first_size):
        raise BadMessage("resized must be two positive integers: the frame's first height and width")
    is_picture = framing.layout is Layout.RGB
    if "shrunk" in header or (first_size and not (is_picture and values.shape[:2] == framing.shape[:2])):
        raise StaleShrink("the frame was resized for another model; send it whole")
    frame = framing.from_array(values)
    if order == "bgr" and is_picture:
        frame, values = frame[..., ::-1], values[..., ::-1] if values.ndim == 3 else values
    return frame, first_size[1] / first_size[0] if first_size else values


def _is_size(size: object) -> bool:
    return type(size) is list and list(map(type, size)) == [int, int] and min(size) > 0


def _read_array(header: Message, payload: bytes | memoryview) -> np.ndarray:
    shape, dtype_name = header.get("shape"), header.get("dtype")
    if type(shape) is not list or set(map(type, shape)) - {int}:
        raise BadMessage("shape must be a list of integers")
    if not 0 < len(shape) <= 3 or min(shape) < 1:
        raise BadFrame(f"shape {shape[:5]} is not a frame's; send one frame, such as (height, width, 3)")
    check_size(*[*shape, 1][1::-1])
    if type(dtype_name) is not str or dtype_name not in DTYPES:
        raise BadFrame(f"dtype {dtype_name!r:.40} is not supported; send one of {', '.join(DTYPES)}")
    dtype = DTYPES[dtype_name]
    if (expected := math.prod(shape) * dtype.itemsize) != len(payload):
        raise BadFrame(f"shape {shape} of {dtype_name} takes {expected} bytes, but the payload has {len(payload)}")
    return np.frombuffer(payload, dtype).reshape(shape)
