"""Turns what callers have into a frame's header fields and payload."""

from typing import TYPE_CHECKING, Literal, Union

import numpy as np

from edgetailor_client.errors import BadFrame
from edgetailor_client.protocol import Message, check_payload_size

if TYPE_CHECKING:
    from PIL.Image import Image

Frame = Union[np.ndarray, bytes, bytearray, memoryview, "Image"]
Colour = Literal["rgb", "bgr"]


def encode_frame(frame: Frame, colour: Colour) -> tuple[Message, bytes]:
    """The payload is a copy in C order, so the caller may reuse its buffer at once."""
    if isinstance(frame, np.ndarray):
        if frame.dtype.kind == "f":
            frame = frame.astype("<f4", copy=False)
        check_payload_size(frame.nbytes)
        dtype = "uint8" if frame.dtype == np.uint8 else frame.dtype.name  # `name` alone takes microseconds
        return {"format": colour, "shape": frame.shape, "dtype": dtype}, frame.tobytes()
    if isinstance(frame, bytes | bytearray | memoryview):
        payload = bytes(frame)
        check_payload_size(len(payload))
        return {"format": "encoded"}, payload
    if hasattr(frame, "getexif"):
        from PIL import ImageOps  # only callers that have Pillow get here

        return encode_frame(np.asarray(as_rgb(ImageOps.exif_transpose(frame))), "rgb")
    raise BadFrame(f"a frame is an array, JPEG or PNG bytes, or a PIL image, not {type(frame).__name__}")


def as_rgb(image: "Image") -> "Image":
    if image.mode.startswith("I;16"):
        # Pillow's own conversion would clip everything above 255 to white.
        from PIL.Image import fromarray

        image = fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == "RGB" else image.convert("RGB")
