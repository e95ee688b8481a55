"""The commands that show frames to an operator and take labels for them."""

import itertools
import math
import time
from typing import TYPE_CHECKING

import numpy as np

from edgetailor.messages import Correction, GalleryQuestion, Sample
from edgetailor.operating.requests import Correct, ForFrame, Gallery, ListLabels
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

    def correct(self, request: Correct) -> Message:
        deployment, store, frame_id = self._daemon.deployment, self._daemon.labels, request.frame_id
        pipeline, settings = deployment.pipeline, deployment.config.state
        pipeline.class_id(request.label)
        if not settings.keep_frames:
            raise Refused("a label is a stored frame, and keep_frames is false")
        if earlier := store.get(frame_id):
            label = earlier._replace(label=request.label, given=time.time())
        else:
            seen = pipeline.recent.find(frame_id)
            answered, values = pipeline.manifest.classes[seen.class_id], pipeline.spec.to_array(seen.frame)
            label = Label(frame_id, seen.camera, request.label, answered, values, time.time())
        store.save(label, settings.max_labels_mb * 1e6)
        deployment.teach([label])
        return {}

    def withdraw(self, request: ForFrame) -> Message:
        deployment, frame_id = self._daemon.deployment, request.frame_id
        pipeline, classes = deployment.pipeline, deployment.pipeline.manifest.classes
        if not (label := self._daemon.labels.get(frame_id)):
            raise FrameExpired(f"frame {frame_id} has no label")
        self._daemon.labels.delete(frame_id)
        deployment.exchange.corrections.append(Correction(frame_id, label.camera, label.values, None))
        if label.answered in classes:  # so that it can be labelled again
            frame = pipeline.spec.from_array(label.values)
            pipeline.recent.show([Sample(frame_id, label.camera, frame, classes.index(label.answered))])
        return {}

    def gallery(self, request: Gallery) -> Message:
        """One camera's buffered and shortlisted frames."""
        exchange, pipeline = self._daemon.deployment.exchange, self._daemon.deployment.pipeline
        exhibits = exchange.ask(GalleryQuestion(request.camera), GALLERY_SECONDS) if exchange.connected else []
        pipeline.recent.show([exhibit.sample for exhibit in exhibits])
        classes = pipeline.manifest.classes
        frames = [
            {"frame_id": seen.frame_id, "answered": classes[seen.class_id], "confidence": seen.confidence}
            | {"unknown": seen.unknown, "worth": worth, **_as_fields(pipeline.spec.to_array(seen.frame))}
            for seen, worth in exhibits
        ]
        return {"frames": frames}

    def labels(self, request: ListLabels) -> Message:
        stored = self._daemon.labels.newest_first(math.inf if request.before is None else request.before)
        page = itertools.islice((label for label in stored if request.camera in (None, label.camera)), LABELS_A_PAGE)
        return {"labels": [label._asdict() | _as_fields(label.values) for label in page]}


def _as_fields(values: np.ndarray) -> Message:
    return {"shape": values.shape, "dtype": values.dtype.name, "values": values.tobytes()}
