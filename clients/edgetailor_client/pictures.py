"""The one reader for picture files. It goes by their content, so every command and the SDK see the same pixels."""

import io
import re
import struct
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps
from pillow_heif import register_heif_opener

from edgetailor_client.errors import TooLarge, UndecodableImage
from edgetailor_client.protocol import MAX_PIXELS
from edgetailor_client.shrinking import LEAST_BOX_RATIO, Size

FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".heic", ".heif", ".hif", ".avif"}
SUFFIXES |= {".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".jp2"}
# These can't be read. They are listed so that such a file is named, and not passed over.
UNREADABLE_SUFFIXES = {".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".svg", ".psd"}
MAX_SIDE = 65536
MAX_LOSSLESS_PIXELS = 50_000_000  # unlike a JPEG it must be decoded at full size, and a small file can hold a huge one
JPEG_END = b"\xff\xd9"
LEAST_DRAFT = 128
END_PADDING = 4096

# What Pillow and its plug-ins raise on a damaged file.
DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)

register_heif_opener()
Image.init()
# Pillow warns of images that are refused below anyway, and of odd metadata. A warning a frame would flood the log.
warnings.filterwarnings("ignore", module="PIL")


def open_picture(content: bytes | memoryview, size: Size | None = None) -> Image.Image:
    """Decoded and upright. Given `size`, a JPEG is decoded only as finely as that needs."""
    try:
        # Many cameras leave out a JPEG's last two bytes. Every format ignores what follows its own end.
        image: ImageFile.ImageFile = Image.open(
            io.BytesIO(b"".join([content, JPEG_END])), formats=[name for name in FORMATS if name in Image.OPEN]
        )
        check_size(*image.size, MAX_PIXELS if image.format in ("JPEG", "MPO") else MAX_LOSSLESS_PIXELS)
        if size:
            image.draft(
                None, (max(LEAST_BOX_RATIO * size[1], LEAST_DRAFT), max(LEAST_BOX_RATIO * size[0], LEAST_DRAFT))
            )
        image.load()
        # The decoder paints grey whatever else is missing.
        is_open_ended = image.format == "JPEG" and JPEG_END not in bytes(content[-END_PADDING:])
        if is_open_ended and set(np.ravel(image.getpixel((-1, -1))).tolist()) <= {127, 128}:  # type: ignore[arg-type]
            raise OSError("the file is truncated")
        ImageOps.exif_transpose(image, in_place=True)
        return image
    except Image.DecompressionBombError as error:
        raise TooLarge(f"the image is far over the limit of {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise UndecodableImage("it is not a picture of a known format, such as JPEG, PNG, WebP or HEIC") from error
    except DECODING_ERRORS as error:
        raise UndecodableImage(f"cannot decode the image: {error}") from error


def check_size(width: int, height: int, most: int = MAX_PIXELS) -> None:
    if width * height > most or max(width, height) > MAX_SIDE:
        raise TooLarge(f"{width}x{height} is over the limit of {most:,} pixels, or {MAX_SIDE:,} a side")


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def pixels_of(image: Image.Image) -> np.ndarray:
    """Grey or RGB, on white where it is transparent. Converting more than 8 bits would clip them, so those stay."""
    if image.mode == "I" and image.getextrema()[0] >= 0 and image.getextrema()[1] < 2**16:  # type: ignore[operator]
        return np.asarray(image).astype(np.uint16)  # Pillow opens some 16-bit files as 32-bit
    if image.has_transparency_data and not is_deep(image):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if is_deep(image) or image.mode in ("L", "RGB") else image.convert("RGB"))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def is_example(file: Path) -> bool:
    """Browsers and cameras also save pictures with no suffix, or with a made-up one."""
    if is_hidden(file.name) or file.is_dir():
        return False
    if file.suffix.lower() in {*SUFFIXES, *UNREADABLE_SUFFIXES, ".npy"}:
        return True
    try:
        with Image.open(file, formats=[name for name in FORMATS if name in Image.OPEN]):
            return True
    except (*DECODING_ERRORS, Image.DecompressionBombError):
        return False


def natural_key(name: str) -> list[str | int]:
    """Sorts 2 before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.lower()))]
