"""The commands that show frames to an operator and take labels for them."""

import io
import itertools
import math
import time
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgetailor.messages import Correction, GalleryQuestion, Sample
from edgetailor.method import Method
from edgetailor.operating.requests import Correct, ForFrame, Gallery, ListLabels
from edgetailor.state.labels import Label
from edgetailor_client.errors import FrameExpired, Refused
from edgetailor_client.protocol import Message
from edgetailor_models.data.folders import check_class_name
from edgetailor_models.data.reading import read_frame

if TYPE_CHECKING:
    from edgetailor.operating.daemon import Daemon

GALLERY_SECONDS = 3.0
LABELS_A_PAGE = 100
MOST_ADDED_CLASSES = 32


class Labelling:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon

    def correct(self, request: Correct) -> Message:
        deployment, store, events = self._daemon.deployment, self._daemon.labels, self._daemon.recorder.store
        settings, name = deployment.config.state, unicodedata.normalize("NFC", request.label)
        is_added = self._is_added(name, request.new)
        if not settings.keep_frames:
            raise Refused("a label is a stored frame, and keep_frames is false")
        earlier, event = store.get(request.frame_id), self._event(request.frame_id)
        _check_unchanged(request, earlier, name)
        label = (earlier or self._unlabelled(request, event))._replace(label=name, given=time.time(), is_added=is_added)
        store.save(label, settings.max_labels_mb * 1e6)
        deployment.teach([label])
        if event:
            events.relabel(request.frame_id, name)
        return {}

    def withdraw(self, request: ForFrame) -> Message:
        deployment, frame_id = self._daemon.deployment, request.frame_id
        pipeline, classes = deployment.pipeline, deployment.pipeline.manifest.classes
        if not (label := self._daemon.labels.get(frame_id)):
            raise FrameExpired(f"frame {frame_id} has no label")
        _check_unchanged(request, label, None)
        self._daemon.labels.delete(frame_id)
        deployment.exchange.teach(Correction(frame_id, label.camera, label.values, None))
        if self._event(frame_id):
            self._daemon.recorder.store.relabel(frame_id, None)
        elif label.answered in classes:  # so that it can be labelled again
            frame = pipeline.spec.from_array(label.values)
            pipeline.recent.show([Sample(frame_id, label.camera, frame, classes.index(label.answered))])
        return {}

    def gallery(self, request: Gallery) -> Message:
        """One camera's shortlisted, unknown or buffered frames."""
        exchange, pipeline = self._daemon.deployment.exchange, self._daemon.deployment.pipeline
        question = GalleryQuestion(request.camera, request.kind, request.limit)
        exhibits = exchange.ask(question, GALLERY_SECONDS) if exchange.connected else []
        pipeline.recent.show([exhibit.sample for exhibit in exhibits])
        classes = pipeline.manifest.classes
        frames = [
            {"frame_id": seen.frame_id, "answered": classes[seen.class_id], "confidence": seen.confidence}
            | {"unknown": seen.unknown, "worth": worth, "group": group, "label": self._label_of(seen.frame_id)}
            | {**_as_fields(pipeline.spec.to_array(seen.frame))}
            for seen, worth, group in exhibits
        ]
        return {"frames": frames}

    def labels(self, request: ListLabels) -> Message:
        stored = self._daemon.labels.newest_first(math.inf if request.before is None else request.before)
        page = itertools.islice((label for label in stored if request.camera in (None, label.camera)), LABELS_A_PAGE)
        return {"labels": [label._asdict() | _as_fields(label.values) for label in page]}

    def _label_of(self, frame_id: int) -> str | None:
        return label.label if (label := self._daemon.labels.get(frame_id)) else None

    def _event(self, event_id: int) -> Message | None:
        with suppress(Refused):  # frames can be labelled while the store is out of order
            return self._daemon.recorder.store.get(event_id)
        return None

    def _is_added(self, name: str, may_add: bool) -> bool:
        deployment = self._daemon.deployment
        own = deployment.pipeline.manifest.classes
        added = {*deployment.pipeline.registry.added.names, *deployment.exchange.added_labels.values()}
        if name in own or name in added:
            return name not in own
        if not may_add:
            deployment.pipeline.class_id(name)
        check_class_name(name, [*own, *added])
        if deployment.config.learning.method is not Method.DEFAULT:
            raise Refused("only the default method can learn a new class")
        if len(added) >= MOST_ADDED_CLASSES:
            raise Refused(f"{MOST_ADDED_CLASSES} classes have been added already; export the labels, and train on them")
        return True

    def _unlabelled(self, request: Correct, event: Message | None) -> Label:
        pipeline = self._daemon.deployment.pipeline
        try:
            if event:
                camera, answered = event["camera"], event["answered"]
                frame = read_frame(Path(event["snapshot"] or ""), pipeline.spec)
            elif request.payload:
                camera, answered = request.camera, request.answered
                frame = pipeline.spec.from_array(np.lib.format.read_array(io.BytesIO(request.payload)))
            else:
                seen = pipeline.recent.find(request.frame_id)
                camera, answered, frame = seen.camera, pipeline.manifest.classes[seen.class_id], seen.frame
        except (OSError, ValueError) as error:
            raise FrameExpired(f"there is no picture of {request.frame_id} to learn from") from error
        return Label(request.frame_id, camera, request.label, answered, pipeline.spec.to_array(frame), 0.0)


def _check_unchanged(request: ForFrame, stored: Label | None, wanted: str | None) -> None:
    now = stored.label if stored else None
    if "was" in request.model_fields_set and now not in (request.was, wanted):
        raise Refused(f"someone else has {f'labelled this frame {now!r}' if now else 'removed its label'} meanwhile")


def _as_fields(values: np.ndarray) -> Message:
    return {"shape": values.shape, "dtype": values.dtype.name, "values": values.tobytes()}
