"""A subscription to the daemon's results."""

import math
import time

from edgetailor_client.channel import Channel
from edgetailor_client.protocol import Message, Notice, Result

RESUBSCRIBE_SECONDS = 0.5


class Feed:
    """Iterate over it, or call `get`. It outlives a restart of the daemon."""

    def __init__(self, channel: Channel, wanted: Message) -> None:
        self._channel, self._wanted = channel, wanted
        try:
            channel.wait(channel.send("subscribe", wanted))
        except BaseException:
            channel.close()
            raise

    def get(self, timeout: float = math.inf) -> Notice | None:
        """The next notice, or None if `timeout` seconds pass without one."""
        deadline = time.monotonic() + timeout
        while True:
            left = max(0.0, deadline - time.monotonic())
            if fields := self._channel.listen("subscribe", self._wanted, min(left, RESUBSCRIBE_SECONDS)):
                return Notice._make(Result.of(fields) if name == "result" else fields[name] for name in Notice._fields)
            if not left:
                return None

    def close(self) -> None:
        self._channel.close()

    def __iter__(self) -> "Feed":
        return self

    def __next__(self) -> Notice:
        notice = self.get()
        assert notice is not None
        return notice

    def __enter__(self) -> "Feed":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
