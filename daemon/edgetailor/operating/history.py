"""The commands that read events and the learner's decisions."""

from edgetailor.events.alerts import jpeg_of
from edgetailor.events.store import EventStore
from edgetailor.operating.requests import ForFrame, ListEvents, Request
from edgetailor.state.labels import LabelStore
from edgetailor_client.errors import FrameExpired
from edgetailor_client.protocol import Message


class History:
    def __init__(self, store: EventStore, labels: LabelStore) -> None:
        self._store, self._labels = store, labels

    def events(self, request: ListEvents) -> Message:
        camera, label, limit, store = request.camera, request.label, request.limit, self._store
        with store.lock:  # so that no change falls between the rows and the mark
            if request.changed_after is None:
                rows = store.find(camera, label, request.since, request.past, request.newest_first, limit)
            else:
                rows = store.changed(request.changed_after, camera, label, limit)
            change = store.next_change()
        events = [row | {"is_labelled": row["id"] in self._labels} for row in rows]
        return {"events": events, "more": 0 < limit == len(rows), "change": change}

    def snapshot(self, request: ForFrame) -> Message:
        if not (jpeg := (event := self._store.get(request.frame_id)) and jpeg_of(event)):
            raise FrameExpired(f"event {request.frame_id} has no picture")
        return {"jpeg": jpeg}

    def decisions(self, request: Request) -> Message:
        return {"decisions": self._store.decisions()}
