"""What the blocking and asyncio clients share: where to connect, and what to say."""

import math
import os
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from edgetailor_client.channel import Channel, Connection
from edgetailor_client.endpoints import TCP, control_endpoint, default_endpoint, is_loopback
from edgetailor_client.errors import BadMessage, Forbidden
from edgetailor_client.feed import Feed
from edgetailor_client.keys import Key
from edgetailor_client.protocol import MAX_CAMERA_NAME, Message, Result

if TYPE_CHECKING:
    import numpy as np

    from edgetailor_client.frames import Colour, Frame
    from edgetailor_client.shrinking import Size

UNREAD_NOTICES = 1000

AnyChannel = TypeVar("AnyChannel", bound=Connection)
KeyFile = str | os.PathLike[str] | None


@cache
def _frames_module() -> Any:
    """NumPy takes longer to load than `status` may take."""
    return import_module("edgetailor_client.frames")


class Question:
    """One frame to classify. It can be put a second time, if the model's size has changed since the first."""

    def __init__(
        self, frame: "Frame", camera: str, colour: "Colour", captured: float | None, deadline_ms: float | None
    ) -> None:
        frames = _frames_module()
        if not isinstance(camera, str) or not 0 < len(camera) <= MAX_CAMERA_NAME:
            raise BadMessage(f"camera must be a string of 1 to {MAX_CAMERA_NAME} characters")
        self.camera, self._encode = camera, frames.encode_frame
        self._frame: np.ndarray | bytes
        self._frame, self._colour = frames.as_array_or_file(frame, colour)
        self._fields: Message = {"camera": camera, "captured": time.time() if captured is None else float(captured)}
        if deadline_ms is not None:
            self._fields["deadline_ms"] = float(deadline_ms)

    def message(self, size: "Size | None" = None, detach: bool = False) -> tuple[Message, bytes]:
        """With `detach`, the caller's buffer is not needed again."""
        fields, payload = self._encode(self._frame, self._colour, size)
        if detach:
            self._frame = self._frame.copy("K") if "resized" in fields else b""  # type: ignore[union-attr]
        return fields | self._fields, payload


class Core(Generic[AnyChannel]):
    _channel_type: Callable[[str, float, Key | None], AnyChannel]

    def __init__(self, endpoint: str | None = None, timeout: float = 10.0, key: KeyFile = None) -> None:
        """`key` is a file made by `edgetailor key`, for a daemon on the network. It defaults to $EDGETAILOR_KEY."""
        if not 0 < timeout < math.inf:
            raise ValueError("timeout must be a positive number of seconds")
        self.endpoint = endpoint or default_endpoint()
        key = key or os.environ.get("EDGETAILOR_KEY")
        self._timeout, self._key = timeout, Key.read(key) if key else None
        self._control_endpoint = control_endpoint(self.endpoint, keyed=bool(key))
        self._channels: dict[str, AnyChannel] = {}
        self._size: Size | None = None
        self._wanted_whole: set[str] = set()

    def close(self) -> None:
        while self._channels:
            self._channels.popitem()[1].close()

    def _channel(self, endpoint: str) -> AnyChannel:
        if endpoint not in self._channels:
            self._channels[endpoint] = self._channel_type(endpoint, self._timeout, self._key)
        return self._channels[endpoint]

    def _operators_endpoint(self) -> str:
        if (match := TCP.fullmatch(self.endpoint)) and not self._key and not is_loopback(match["host"]):
            raise Forbidden("commands over a network need an operator's key; make one with `edgetailor key --operator`")
        return self._control_endpoint

    def _feed(self, camera: str | None, changes: bool, rare: bool) -> Feed:
        channel = Channel(self._operators_endpoint(), self._timeout, self._key, UNREAD_NOTICES)
        return Feed(channel, {"camera": camera, "changes": bool(changes), "rare": bool(rare)})

    def _message(self, question: Question, detach: bool) -> tuple[Message, bytes]:
        """Now and then the daemon wants a camera's next frame as it is, for a snapshot."""
        if question.camera in self._wanted_whole:
            self._wanted_whole.discard(question.camera)
            return question.message(None, detach)
        return question.message(self._size, detach)

    def _result(self, question: Question, fields: Message) -> Result:
        self._size = tuple(fields.get("size") or ()) or None
        if fields.get("send_whole"):
            self._wanted_whole.add(question.camera)
        return Result.of(fields)
