"""Follows the store and passes each change on, in order. After an outage it goes on from where it stopped."""

import logging
import threading
import time
from pathlib import Path

from edgetailor.events.recorder import Recorder
from edgetailor_client.errors import Refused
from edgetailor_client.protocol import Event, Message

log = logging.getLogger(__name__)

RETRY_SECONDS = (0.5, 15.0)
BEHIND_SECONDS = 5.0
AT_ONCE = 100


class Undelivered(Exception):
    """Its message holds no address or password."""


class Alert(threading.Thread):
    tick_seconds = 60.0

    def __init__(self, name: str, recorder: Recorder) -> None:
        super().__init__(name=name, daemon=True)
        self._recorder, self._bell, self._stopping = recorder, threading.Event(), threading.Event()
        self._failure: str | None = None
        self._behind_since: float | None = None
        try:
            earlier = recorder.store.cursors().get(name)
        except Refused:
            earlier = None
        recorder.cursors[name] = earlier or recorder.store.next_change()  # a new alert tells nothing of the past
        recorder.on_write.append(self._bell.set)

    def deliver(self, event: Message) -> None:
        raise NotImplementedError

    def tick(self) -> None:
        """Anything to do besides delivering."""

    def run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            try:
                self.tick()
                self._catch_up()
            except (Undelivered, Refused) as error:
                failure, pause = f"{self.name}: {error}", min(max(2 * pause, RETRY_SECONDS[0]), RETRY_SECONDS[1])
                if failure != self._failure:
                    log.warning("%s", failure)
                self._failure, self._behind_since = failure, None
            else:
                self._failure, pause = None, 0.0
                self._bell.wait(self.tick_seconds)

    def stop(self) -> None:
        self._stopping.set()
        self._bell.set()

    def problems(self) -> list[str]:
        if (since := self._behind_since) and time.monotonic() - since > BEHIND_SECONDS:
            return [f"{self.name}: it is slow, and events are waiting for it"]
        return [f"{self._failure}; events are kept, and will follow"] if self._failure else []

    def _catch_up(self) -> None:
        cursors = self._recorder.cursors
        self._bell.clear()
        while not self._stopping.is_set() and (rows := self._recorder.store.changed(cursors[self.name], limit=AT_ONCE)):
            self._behind_since = self._behind_since or time.monotonic()
            for row in rows:
                self.deliver(Event.of(row)._asdict())
                cursors[self.name], self._failure = row["change"], None
        self._behind_since = None


def jpeg_of(event: Message) -> bytes | None:
    try:
        return Path(event["snapshot"]).read_bytes() if (event["snapshot"] or "").endswith(".jpg") else None
    except OSError:  # it was pruned or purged meanwhile
        return None
