"""The blocking and pipelined client."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from edgetailor_client.channel import Channel
from edgetailor_client.core import Core, KeyFile, Question
from edgetailor_client.direct import DirectLine
from edgetailor_client.errors import EdgetailorError, Forbidden, Refused, StaleShrink, Timeout
from edgetailor_client.events import EventQuery
from edgetailor_client.feed import Feed
from edgetailor_client.protocol import Event, Message, Result, result_of

if TYPE_CHECKING:
    from edgetailor_client.frames import Colour, Frame


class Pending:
    """A frame that has been sent. Dropping this object discards the answer."""

    def __init__(self, client: Client, question: Question) -> None:
        self._client, self._question, self._channel = client, question, client._channel(client.endpoint)
        self._outcome: Result | EdgetailorError | None = None
        self._request_id = 0
        self._request_id = self._channel.send("classify", *client._message(question, detach=True))

    def done(self) -> bool:
        """Whether the reply has come. It never waits."""
        return self._outcome is not None or self._channel.has_reply(self._request_id)

    def outcome(self) -> Result | EdgetailorError:
        """Wait for the result, or for the error that `result` would raise."""
        if self._outcome is None:
            try:
                self._outcome = self._client._result(self._question, self._wait())
            except EdgetailorError as error:
                self._outcome = error
            del self._question
        return self._outcome

    def result(self) -> Result:
        if isinstance(outcome := self.outcome(), EdgetailorError):
            raise outcome
        return outcome

    def _wait(self) -> Message:
        try:
            return self._channel.wait(self._request_id)
        except StaleShrink:
            return self._channel.wait(self._channel.send("classify", *self._question.message()))

    def __del__(self) -> None:
        self._channel.abandon(self._request_id)


class Client(Core[Channel]):
    """A connection to a daemon, for use by one thread at a time. It reconnects by itself."""

    _channel_type = Channel

    def __init__(self, endpoint: str | None = None, timeout: float = 10.0, key: KeyFile = None) -> None:
        super().__init__(endpoint, timeout, key)
        self._direct = DirectLine(self.endpoint, timeout)
        self._may_overtake = False  # whether a frame that went by ZeroMQ may still be on its way

    def classify(
        self,
        frame: Frame,
        camera: str = "default",
        *,
        colour: Colour = "rgb",
        captured: float | None = None,
        deadline_ms: float | None = None,
    ) -> Result:
        """Answer one frame: an array, a picture file's bytes, or a PIL image.

        `captured` is Unix time, now by default. With `deadline_ms`, the answer is the best reached in that time.
        """
        question = Question(frame, camera, colour, captured, deadline_ms)
        try:
            return self._result(question, self._ask(*self._message(question, detach=False)))
        except StaleShrink:
            return self._result(question, self._ask(*question.message()))

    def submit(
        self,
        frame: Frame,
        camera: str = "default",
        *,
        colour: Colour = "rgb",
        captured: float | None = None,
        deadline_ms: float | None = None,
    ) -> Pending:
        """Send a frame without waiting for its answer. Its buffer may be reused at once."""
        self._may_overtake = True
        return Pending(self, Question(frame, camera, colour, captured, deadline_ms))

    def stream(
        self, frames: Iterable[Frame], camera: str = "default", *, colour: Colour = "rgb", window: int = 8
    ) -> Iterator[Result | EdgetailorError]:
        """Keep `window` frames in flight and yield one item a frame, in order. A refused frame yields its error."""
        in_flight: deque[Pending | EdgetailorError] = deque()
        for frame in frames:
            try:
                in_flight.append(self.submit(frame, camera, colour=colour))
            except (Timeout, Forbidden):
                raise
            except EdgetailorError as error:
                in_flight.append(error)
            if len(in_flight) >= window:
                yield _settle(in_flight.popleft())
        yield from map(_settle, in_flight)

    def correct(self, frame_id: int, label: str, *, new: bool = False) -> None:
        """Give the true class of a recent frame, or of an event. Returns once that is on the daemon's disk.

        With `new`, it may be a class that the model lacks, and the model learns it.
        """
        self.command("correct", frame_id=int(frame_id), label=label, new=bool(new))

    def events(
        self, camera: str | None = None, label: str | None = None, since: float | None = None, *, follow: bool = False
    ) -> Iterator[Event]:
        """The stored events, oldest first. With `follow`, then each as it begins, ends or is corrected, for ever."""
        query = EventQuery(camera, label, since, follow)
        return self._rest_of(query, query.take(self.command("events", **query.fields or {})))

    def _rest_of(self, query: EventQuery, first: list[Event]) -> Iterator[Event]:
        yield from first
        while query.fields:
            time.sleep(query.pause)
            with suppress(*[Timeout, Refused] * query.is_following):  # it outlives a restart of the daemon
                yield from query.take(self.command("events", **query.fields))

    def status(self) -> Message:
        return self.command("status")

    def command(self, op: str, payload: bytes | None = None, **fields: Any) -> Message:
        """Any operation of the control socket, such as `command("rollback", camera="gate")`."""
        channel = self._channel(self._operators_endpoint())
        return channel.wait(channel.send(op, fields, payload))

    def subscribe(self, camera: str | None = None, *, changes: bool = False, rare: bool = False) -> Feed:
        """Results from now on, whoever sends the frames. With `changes` or `rare`, only those."""
        return self._feed(camera, changes, rare)

    def close(self) -> None:
        self._direct.close()
        super().close()

    def _ask(self, fields: Message, payload: bytes) -> Message:
        if not self._may_overtake and (reply := self._direct.ask(fields, payload)):
            return result_of(reply)
        self._may_overtake = True
        channel = self._channel(self.endpoint)
        result = channel.wait(channel.send("classify", fields, payload))
        self._may_overtake = False
        return result

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _settle(item: Pending | EdgetailorError) -> Result | EdgetailorError:
    outcome = item.outcome() if isinstance(item, Pending) else item
    if isinstance(outcome, Timeout | Forbidden):
        raise outcome
    return outcome
