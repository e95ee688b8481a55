"""Labelled frames as files that `train` reads."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from edgetailor_client import Client
from edgetailor_client.pictures import is_hidden
from edgetailor_client.protocol import Message

EXPORTED = re.compile(r"\d{16}\.(png|npy)")  # a frame's id is a time in microseconds
REMOVED = ".removed"


def values_of(item: Message) -> np.ndarray:
    return np.frombuffer(item["values"], item["dtype"]).reshape(item["shape"])


def labelled_files(client: Client) -> Iterator[tuple[str, bytes]]:
    """Each one's path, as CLASS/FRAME, and its content."""
    before = None
    while page := client.command("labels", before=before)["labels"]:
        for label in page:
            values, file = values_of(label), io.BytesIO()
            if is_picture := values.dtype == np.uint8:
                Image.fromarray(values).save(file, "PNG")
            else:
                np.save(file, values)
            # A class's name came from a folder's, unless a manifest was edited by hand.
            folder = label["label"].replace("/", "_").replace("\0", "_").lstrip(".") or "_"
            yield f"{folder}/{int(label['frame_id'])}.{'png' if is_picture else 'npy'}", file.getvalue()
        before = page[-1]["frame_id"]


def export_labels(client: Client, folder: Path) -> tuple[int, int]:
    """How many were written, and how many of an earlier export are no longer labels. Those are set aside, not lost."""
    written = set()
    for name, content in labelled_files(client):
        written.add(file := folder / name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    earlier = (file for file in folder.glob("*/*") if EXPORTED.fullmatch(file.name) and not is_hidden(file.parent.name))
    stale = [file for file in earlier if file not in written]
    for file in stale:
        (aside := folder / REMOVED / file.parent.name).mkdir(parents=True, exist_ok=True)
        file.replace(aside / file.name)
        if not any(file.parent.iterdir()):
            file.parent.rmdir()
    return len(written), len(stale)
