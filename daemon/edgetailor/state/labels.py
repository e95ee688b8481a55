"""Operators' labels on disk, one file each."""

import io
import logging
import os
from collections import deque
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from edgetailor.learning.messages import Correction
from edgetailor_models.bundle import Manifest
from edgetailor_models.preprocess import DECODING_ERRORS, frame_from_image

log = logging.getLogger(__name__)

FORMAT = "1"


class LabelStore:
    """Each is a PNG named for its frame, with the class by name, so it outlives the bundle it was given under."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        folder.mkdir(mode=0o700, exist_ok=True)

    def save(self, correction: Correction) -> None:
        """Returns once the label would survive a power cut."""
        text = PngInfo()
        label = self._manifest.classes[correction.class_id]
        for key, value in {"format": FORMAT, "camera": correction.camera, "label": label}.items():
            text.add_itxt(key, value)
        content = io.BytesIO()
        Image.fromarray(np.ascontiguousarray(correction.frame)).save(content, "PNG", pnginfo=text)
        _write_durably(self._folder / f"{correction.frame_id:020}.png", content.getvalue())

    def newest(self, count: int) -> list[Correction]:
        """Labels of other classes, and damaged files, are left where they are."""
        corrections = []
        for file in deque(sorted(self._folder.glob("*.png")), maxlen=count):
            try:
                with PngImageFile(file) as image:
                    text, frame = image.text, frame_from_image(image, self._manifest.input.size)
                if text["format"] == FORMAT and text["label"] in self._manifest.classes:
                    class_id = self._manifest.classes.index(text["label"])
                    corrections.append(Correction(int(file.stem), str(text["camera"]), frame, class_id))
            except (*DECODING_ERRORS, KeyError):
                log.warning("skipped the damaged label %r", file.name)
        return corrections


def _write_durably(file: Path, content: bytes) -> None:
    partial = file.with_suffix(".partial")
    with os.fdopen(os.open(partial, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600), "wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(file)
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
