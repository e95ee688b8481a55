"""The commands that show frames to an operator and take labels for them."""

import itertools
import math
import time
from typing import TYPE_CHECKING

import numpy as np

from edgetailor.messages import Correction, Sighting
from edgetailor.operating.fields import field
from edgetailor.state.labels import Label
from edgetailor_client.errors import FrameExpired, Refused
from edgetailor_client.protocol import Message

if TYPE_CHECKING:
    from edgetailor.operating.daemon import Daemon

GALLERY_SECONDS = 3.0
LABELS_A_PAGE = 100


class Labelling:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon

    def correct(self, header: Message) -> Message:
        frame_id, name = field(header, "frame_id", int), field(header, "label", str)
        deployment, store = self._daemon.deployment, self._daemon.labels
        exchange, spec, settings = deployment.exchange, deployment.pipeline.spec, deployment.config.state
        class_id = exchange.class_id(name)
        if not settings.keep_frames:
            raise Refused("a label is a stored frame, and keep_frames is false")
        if earlier := store.get(frame_id):
            label = earlier._replace(label=name, given=time.time())
        else:
            seen = exchange.sighting(frame_id)
            answered = deployment.bundle.manifest.classes[seen.class_id]
            label = Label(frame_id, seen.camera, name, answered, spec.to_array(seen.frame), time.time())
        frame = spec.from_array(label.values)
        store.save(label, settings.max_labels_mb * 1e6)
        exchange.corrections.append(Correction(frame_id, label.camera, frame, class_id))
        return {}

    def withdraw(self, header: Message) -> Message:
        frame_id, exchange = field(header, "frame_id", int), self._daemon.deployment.exchange
        if not (label := self._daemon.labels.get(frame_id)):
            raise FrameExpired(f"frame {frame_id} has no label")
        self._daemon.labels.delete(frame_id)
        exchange.corrections.append(Correction(frame_id, label.camera, label.values, None))
        if label.answered in (classes := exchange.pipeline.manifest.classes):  # so that it can be labelled again
            sighting = Sighting(
                frame_id, label.camera, exchange.pipeline.spec.from_array(label.values), classes.index(label.answered)
            )
            exchange.show([sighting])
        return {}

    def gallery(self, header: Message) -> Message:
        """One camera's buffered and shortlisted frames, as the learner last gave them."""
        deployment, camera = self._daemon.deployment, field(header, "camera", str)
        exchange, classes = deployment.exchange, deployment.bundle.manifest.classes
        if deployment.learns:
            exchange.gallery_camera = camera
            exchange.gallery_is_fresh.clear()
            exchange.gallery_is_fresh.wait(GALLERY_SECONDS)
        exhibits = [exhibit for exhibit in exchange.gallery if exhibit.sighting.camera == camera]
        exchange.show([exhibit.sighting for exhibit in exhibits])
        frames = [
            {"frame_id": seen.frame_id, "answered": classes[seen.class_id], "confidence": seen.confidence}
            | {"unknown": seen.unknown, "worth": worth, **_as_fields(deployment.pipeline.spec.to_array(seen.frame))}
            for seen, worth in exhibits
        ]
        return {"frames": frames}

    def labels(self, header: Message) -> Message:
        stored, camera = (
            self._daemon.labels.newest_first(field(header, "before", int, math.inf)),
            field(header, "camera", str, None),
        )
        page = itertools.islice((label for label in stored if camera in (None, label.camera)), LABELS_A_PAGE)
        return {"labels": [label._asdict() | _as_fields(label.values) for label in page]}


def _as_fields(values: np.ndarray) -> Message:
    return {"shape": values.shape, "dtype": values.dtype.name, "values": values.tobytes()}
