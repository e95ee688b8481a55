"""The blocking and pipelined client."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property

from edgetailor_client.channel import Channel
from edgetailor_client.endpoints import control_endpoint, default_endpoint
from edgetailor_client.errors import BadMessage, EdgetailorError, Timeout
from edgetailor_client.frames import Colour, Frame, encode_frame
from edgetailor_client.protocol import MAX_CAMERA_NAME, Message, Result


class Pending:
    """A frame that has been sent. Dropping this object discards the answer."""

    def __init__(self, channel: Channel, request_id: int) -> None:
        self._channel, self._request_id = channel, request_id
        self._outcome: Result | EdgetailorError | None = None

    def outcome(self) -> Result | EdgetailorError:
        """Wait for the result, or for the error that `result` would raise."""
        if self._outcome is None:
            try:
                fields = self._channel.wait(self._request_id)
                self._outcome = Result._make(map(fields.__getitem__, Result._fields))
            except EdgetailorError as error:
                self._outcome = error
        return self._outcome

    def result(self) -> Result:
        if isinstance(outcome := self.outcome(), EdgetailorError):
            raise outcome
        return outcome

    def __del__(self) -> None:
        self._channel.abandon(self._request_id)


class Client:
    """A connection to a daemon, for use by one thread at a time. It reconnects by itself."""

    def __init__(self, endpoint: str | None = None, timeout: float = 10.0) -> None:
        if not timeout > 0:
            raise ValueError("timeout must be a positive number of seconds")
        self.endpoint = endpoint or default_endpoint()
        self._control_endpoint, self._timeout = control_endpoint(self.endpoint), timeout
        self._channels: list[Channel] = []

    def classify(
        self, frame: Frame, camera: str = "default", *, colour: Colour = "rgb", captured: float | None = None
    ) -> Result:
        """Answer one frame: an array, JPEG or PNG bytes, or a PIL image. `captured` is Unix time, now by default."""
        return self.submit(frame, camera, colour=colour, captured=captured).result()

    def submit(
        self, frame: Frame, camera: str = "default", *, colour: Colour = "rgb", captured: float | None = None
    ) -> Pending:
        """Send a frame without waiting for its answer."""
        if not isinstance(camera, str) or len(camera) > MAX_CAMERA_NAME:
            raise BadMessage(f"camera must be a string of 1 to {MAX_CAMERA_NAME} characters")
        fields, payload = encode_frame(frame, colour)
        fields["camera"], fields["captured"] = camera, time.time() if captured is None else float(captured)
        return Pending(self._frames, self._frames.send("classify", fields, payload))

    def stream(
        self, frames: Iterable[Frame], camera: str = "default", *, colour: Colour = "rgb", window: int = 8
    ) -> Iterator[Result | EdgetailorError]:
        """Keep `window` frames in flight and yield one item a frame, in order. A refused frame yields its error."""
        in_flight: deque[Pending | EdgetailorError] = deque()
        for frame in frames:
            try:
                in_flight.append(self.submit(frame, camera, colour=colour))
            except EdgetailorError as error:
                in_flight.append(error)
            if len(in_flight) >= window:
                yield _settle(in_flight.popleft())
        yield from map(_settle, in_flight)

    def correct(self, frame_id: int, label: str) -> None:
        """Give the true class of a recent frame."""
        self._control.ask("correct", {"frame_id": int(frame_id), "label": label})

    def status(self) -> Message:
        return self._control.ask("status", {})

    def close(self) -> None:
        for channel in self._channels:
            channel.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _frames(self) -> Channel:
        return self._open(self.endpoint)

    @cached_property
    def _control(self) -> Channel:
        return self._open(self._control_endpoint)

    def _open(self, endpoint: str) -> Channel:
        self._channels.append(Channel(endpoint, self._timeout))
        return self._channels[-1]


def _settle(item: Pending | EdgetailorError) -> Result | EdgetailorError:
    outcome = item.outcome() if isinstance(item, Pending) else item
    if isinstance(outcome, Timeout):
        raise outcome
    return outcome
