"""The page's view of a running daemon."""

import io
import itertools
import json
import threading
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from edgetailor.review.desk import Change
from edgetailor.review.export import labelled_files, values_of
from edgetailor.review.pictures import jpeg_of
from edgetailor_client import Client, FrameExpired
from edgetailor_client.protocol import Message
from edgetailor_models.data.layout import Layout

VIEWS = {"worth": "To label", "unknown": "Unknown", "events": "Events", "buffer": "Kept", "labelled": "Labelled"}
PAGE = 100
MOST_FRAMES = 300
HELD_BYTES = 256 * 2**20
SHOWN = ("answered", "confidence", "unknown", "label", "camera", "start", "end")


class DaemonDesk:
    def __init__(self, connect: Callable[[], Client]) -> None:
        """Each request has a connection of its own, so a slow one holds up no other."""
        self._connect, self._lock, self._layout = connect, threading.Lock(), Layout.RGB
        self._held: OrderedDict[str, Message] = OrderedDict()  # frames on show, which a restarted daemon no longer has

    def state(self) -> Message:
        with self._connect() as client:
            status = client.status()
        self._layout, count = Layout(status["model"]["layout"]), status["state"]["labels"]
        is_frozen = status["learner"]["state"] == "off"
        keys = ("label", "fps", "idle_seconds", "trusted", "health", "labels_effect", "corrections")
        return {
            "views": VIEWS,
            "classes": status["model"]["classes"],
            "cameras": [
                {"name": name} | {key: each.get(key) for key in keys} for name, each in status["cameras"].items()
            ],
            "problems": [problem for problem in status["problems"] if not problem.startswith("camera ")],
            "summary": "The daemon is frozen, so only events can be labelled, and it learns nothing from them."
            * is_frozen,
            "exported": count,
        }

    def items(self, view: str, camera: str, after: str) -> Message:
        if view == "events":
            return self._events(camera or None, json.loads(after or "null"))
        if view == "labelled":
            labels = self._ask("labels", camera=camera or None, before=int(after) if after else None)["labels"]
            groups = [{"title": "", "items": list(map(self._hold, labels))}]
            return {"groups": groups, "next": str(labels[-1]["frame_id"]) if len(labels) >= PAGE else ""}
        names = [camera] if camera else [each["name"] for each in self.state()["cameras"]]
        asked = {"kind": view, "limit": -(-MOST_FRAMES // max(1, len(names)))}
        frames = [
            each | {"camera": name} for name in names for each in self._ask("gallery", camera=name, **asked)["frames"]
        ]
        if view == "worth":
            titled = [("", each) for each in sorted(frames, key=lambda each: -each["worth"])]
        elif view == "unknown":
            frames.sort(key=lambda each: (each["camera"], each["group"]))
            titled = [(f"{each['camera']}: look-alikes {each['group'] + 1}", each) for each in frames]
        else:
            titled = [(each["answered"], each) for each in sorted(frames, key=lambda each: each["answered"])]
        by_title = itertools.groupby(titled, lambda pair: pair[0])
        return {"groups": [{"title": title, "items": [self._hold(each) for _, each in own]} for title, own in by_title]}

    def picture(self, item_id: str) -> bytes:
        if held := self._held.get(item_id):
            return jpeg_of(values_of(held), self._layout)
        return self._ask("snapshot", frame_id=int(item_id))["jpeg"]

    def change(self, change: Change) -> None:
        fields: dict[str, Any] = {"frame_id": int(change.id), "was": change.was}
        if change.label is None:
            with suppress(FrameExpired):
                self._ask("withdraw", **fields)
            return
        if held := self._held.get(change.id):
            np.save(file := io.BytesIO(), values_of(held))
            fields |= {"camera": held["camera"], "answered": held["answered"], "payload": file.getvalue()}
        self._ask("correct", label=change.label, new=change.new, **fields)

    def archive(self) -> bytes:
        with self._connect() as client, zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, content in labelled_files(client):
                archive.writestr(name, content)
        return file.getvalue()

    def _events(self, camera: str | None, past: list[float] | None) -> Message:
        reply = self._ask("events", camera=camera, past=past, newest_first=True, limit=PAGE)
        events = reply["events"]
        items = [
            {key: each.get(key) for key in SHOWN}
            | {"id": str(each["id"]), "label": each["label"] if each["is_labelled"] else None}
            for each in events
        ]
        following = json.dumps([events[-1]["start"], events[-1]["id"]]) if reply["more"] else ""
        return {"groups": [{"title": "", "items": items}], "next": following}

    def _hold(self, frame: Message) -> Message:
        item_id = str(frame["frame_id"])
        with self._lock:
            self._held[item_id] = frame
            self._held.move_to_end(item_id)
            while len(self._held) * len(frame["values"]) > HELD_BYTES:
                self._held.popitem(last=False)
        return {key: frame.get(key) for key in SHOWN} | {"id": item_id}

    def _ask(self, op: str, **fields: Any) -> Message:
        with self._connect() as client:
            return client.command(op, **fields)
