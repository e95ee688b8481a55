"""Regions of a frame, each of which counts as a camera."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from edgetailor_client.pictures import open_picture, pixels_of
from edgetailor_client.protocol import MAX_CAMERA_NAME

Frame = np.ndarray | bytes


class OutsideFrame(ValueError):
    pass


class Region(NamedTuple):
    left: int
    top: int
    width: int
    height: int

    @classmethod
    def parse(cls, text: str) -> "Region":
        numbers = [part.strip() for part in text.split(",")]
        if len(numbers) != 4 or not all(map(str.isdecimal, numbers)) or not all(map(int, numbers[2:])):
            raise ValueError(f"write a region as X,Y,WIDTH,HEIGHT, in whole pixels, not {text!r}")
        return cls(*map(int, numbers))


Zones = dict[str, Region | None]  # by camera; None is the whole frame


def parse_zones(camera: str, texts: Iterable[str], whole: Region | None = None) -> Zones:
    zones: Zones = {}
    for text in texts:
        name, _, region = (part.strip() for part in text.rpartition("="))
        if not name or f"{camera}/{name}" in zones:
            raise ValueError(f"write each --zone as NAME=X,Y,W,H, with a name of its own, not {text!r}")
        zones[f"{camera}/{name}"] = Region.parse(region)
    if max(map(len, zones or [camera])) > MAX_CAMERA_NAME:
        raise ValueError(f"a camera's name, with any zone's, may have at most {MAX_CAMERA_NAME} characters")
    return zones or {camera: whole}


def cut_zones(frame: Frame, zones: Zones) -> dict[str, Frame]:
    """A file is decoded once, and only if it must be cut."""
    if not any(zones.values()):
        return dict.fromkeys(zones, frame)
    pixels, parts = np.atleast_2d(as_pixels(frame)), dict[str, Frame]()
    for camera, (left, top, width, height) in ((camera, region) for camera, region in zones.items() if region):
        parts[camera] = part = pixels[top : top + height, left : left + width]
        if part.shape[:2] != (height, width):
            raise OutsideFrame(
                f"{camera.lstrip('/')} reaches outside the frame, which is {pixels.shape[1]}x{len(pixels)}"
            )
    return parts


def as_pixels(frame: Frame) -> np.ndarray:
    return pixels_of(open_picture(frame)) if isinstance(frame, bytes) else frame
