"""Turns what callers have into a frame's header fields and payload."""

from typing import TYPE_CHECKING, Literal, Union

import numpy as np

from edgetailor_client.errors import BadFrame
from edgetailor_client.protocol import Message, check_payload_size
from edgetailor_client.shrinking import Size, resize

if TYPE_CHECKING:
    from PIL.Image import Image

Frame = Union[np.ndarray, bytes, bytearray, memoryview, "Image"]
Colour = Literal["rgb", "bgr"]
OPPOSITE = {"rgb": "bgr", "bgr": "rgb"}


def as_array_or_file(frame: Frame, colour: Colour) -> tuple[np.ndarray | bytes, Colour]:
    if isinstance(frame, np.ndarray):
        check_payload_size(frame.size * (4 if frame.dtype.kind == "f" else frame.itemsize))
        return frame, colour
    if isinstance(frame, bytes | bytearray | memoryview):
        check_payload_size(memoryview(frame).nbytes)
        return bytes(frame), colour
    if hasattr(frame, "getexif"):
        from PIL import ImageOps

        from edgetailor_client.pictures import pixels_of

        upright = ImageOps.exif_transpose(frame) if frame.getexif() else frame  # it copies even an upright image
        return as_array_or_file(pixels_of(upright), "rgb")
    raise BadFrame(f"a frame is an array, a picture file's bytes, or a PIL image, not {type(frame).__name__}")


def encode_frame(frame: np.ndarray | bytes, colour: Colour, size: Size | None = None) -> tuple[Message, bytes]:
    """The payload is a copy in C order, so the caller may reuse its buffer at once."""
    if isinstance(frame, bytes):
        return {"format": "encoded"}, frame
    if frame.dtype != np.uint8:
        frame = frame.astype("<f4" if frame.dtype.kind == "f" else frame.dtype.newbyteorder("<"), copy=False)
        return {"format": colour, "shape": frame.shape, "dtype": frame.dtype.name}, frame.tobytes()
    fields: Message = {"format": colour, "dtype": "uint8"}
    if frame.ndim == 3 and frame.strides[2] == -1 and colour in OPPOSITE and size:
        # Sent as they lie in memory, reversed channels save a slow, scattered copy.
        frame, fields["format"] = frame[..., ::-1], OPPOSITE[colour]
    if size and frame.ndim > 1 and frame.shape[2:] in ((3,), ()) and len(frame) * frame.shape[1] > size[0] * size[1]:
        fields["resized"] = frame.shape[:2]
        frame = resize(frame, size)
    fields["shape"] = frame.shape
    return fields, frame.tobytes()
