"""Pages through the daemon's events, for both the blocking and the asyncio client."""

from edgetailor_client.protocol import Event, Message

POLL_SECONDS = 0.2


class EventQuery:
    """Ask `fields` of the operation "events" and pass each reply to `take`, for as long as there are any `fields`."""

    def __init__(self, camera: str | None, label: str | None, since: float | None, follow: bool) -> None:
        self._filters, self._follows = {"camera": camera, "label": label}, follow
        self._change: int | None = None
        self.fields: Message | None = self._filters | {"since": since if since is None else float(since)}
        self.pause = 0.0
        if follow and since is None:
            self.fields["limit"] = 0

    @property
    def is_following(self) -> bool:
        return bool(self.fields and "changed_after" in self.fields)

    def take(self, reply: Message) -> list[Event]:
        rows = reply["events"]
        if self._change is None or self.is_following:
            self._change = rows[-1]["change"] if self.is_following and reply["more"] else reply["change"]
        if reply["more"] and self.fields and not self.is_following:
            self.fields = self.fields | {"past": [rows[-1]["start"], rows[-1]["id"]]}
        else:
            self.fields = self._filters | {"changed_after": self._change} if self._follows else None
        self.pause = POLL_SECONDS * (self.is_following and not reply["more"])
        return list(map(Event.of, rows))
