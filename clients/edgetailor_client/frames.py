"""Turns what callers have into a frame's header fields and payload."""

from typing import TYPE_CHECKING, Literal, Union

import numpy as np

from edgetailor_client.errors import BadFrame
from edgetailor_client.protocol import Message, check_payload_size
from edgetailor_client.shrinking import average_rows, row_factor

if TYPE_CHECKING:
    from PIL.Image import Image

Frame = Union[np.ndarray, bytes, bytearray, memoryview, "Image"]
Colour = Literal["rgb", "bgr"]
# Some of these can't be decoded. They are listed so that such a file is named, and not passed over.
EXAMPLE_SUFFIXES = set(".jpg .jpeg .jfif .png .bmp .webp .tif .tiff .ppm .pgm .gif .avif .heic .heif .npy".split())  # noqa: SIM905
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

        upright = ImageOps.exif_transpose(frame) if frame.getexif() else frame  # it copies even an upright image
        return as_array_or_file(pixels_of(upright), "rgb")
    raise BadFrame(f"a frame is an array, JPEG or PNG bytes, or a PIL image, not {type(frame).__name__}")


def encode_frame(frame: np.ndarray | bytes, colour: Colour, shrink_to: int = 0) -> tuple[Message, bytes]:
    """The payload is a copy in C order, so the caller may reuse its buffer at once."""
    if isinstance(frame, bytes):
        return {"format": "encoded"}, frame
    if frame.dtype != np.uint8:
        frame = frame.astype("<f4" if frame.dtype.kind == "f" else frame.dtype.newbyteorder("<"), copy=False)
        return {"format": colour, "shape": frame.shape, "dtype": frame.dtype.name}, frame.tobytes()
    fields: Message = {"format": colour, "dtype": "uint8"}
    if frame.ndim == 3 and frame.strides[2] == -1 and colour in OPPOSITE and shrink_to:
        # Sent as they lie in memory, reversed channels save a slow, scattered copy.
        frame, fields["format"] = frame[..., ::-1], OPPOSITE[colour]
    if shrink_to and frame.ndim > 1 and (factor := row_factor(len(frame), shrink_to)) > 1:
        fields["shrunk"] = [len(frame), factor]
        frame = average_rows(frame, factor)
    fields["shape"] = frame.shape
    return fields, frame.tobytes()


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def is_deep(image: "Image") -> bool:
    return image.mode.startswith(("I", "F"))


def pixels_of(image: "Image") -> np.ndarray:
    """Grey or RGB. Converting an image of more than 8 bits would clip it, so that stays as it is."""
    if image.mode == "I" and image.getextrema()[0] >= 0 and image.getextrema()[1] < 2**16:  # type: ignore[operator]
        return np.asarray(image).astype(np.uint16)  # Pillow opens some 16-bit files as 32-bit
    return np.asarray(image if is_deep(image) or image.mode in ("L", "RGB") else image.convert("RGB"))
