"""Labelled frames as files that `train` reads."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from edgetailor_client import Client
from edgetailor_client.protocol import Message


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
