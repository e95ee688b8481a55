"""Programs that follow the results."""

from contextlib import suppress
from dataclasses import dataclass

import zmq

from edgetailor.serving.transport.wire import Envelope
from edgetailor_client.errors import BadMessage, Refused
from edgetailor_client.protocol import Message, Result

MOST_SUBSCRIBERS = 64


@dataclass
class Subscriber:
    envelope: Envelope
    camera: str | None
    changes: bool
    rare: bool
    missed: int = 0

    def wants(self, camera: str, changed: bool, rare: bool) -> bool:
        chosen = (self.changes and changed) or (self.rare and rare) or not (self.changes or self.rare)
        return chosen and self.camera in (None, camera)


class Subscribers:
    def __init__(self) -> None:
        self._by_sender: dict[bytes, Subscriber] = {}
        self.wants_all = False

    def __bool__(self) -> bool:
        return bool(self._by_sender)

    def add(self, envelope: Envelope, header: Message) -> None:
        camera, changes, rare = header.get("camera"), header.get("changes", False), header.get("rare", False)
        if not isinstance(camera, str | None) or {type(changes), type(rare)} != {bool}:
            raise BadMessage("subscribe takes a camera's name or nil, and the booleans changes and rare")
        known = self._by_sender.get(envelope.sender)
        if not known and len(self._by_sender) >= MOST_SUBSCRIBERS:
            for subscriber in list(self._by_sender.values()):
                self._send(subscriber, {})  # to find those that have gone
            if len(self._by_sender) >= MOST_SUBSCRIBERS:
                raise Refused(f"the daemon already has its limit of {MOST_SUBSCRIBERS} subscribers")
        self._by_sender[envelope.sender] = Subscriber(envelope, camera, changes, rare, known.missed if known else 0)
        self._recount()

    def tell(self, camera: str, captured: float | None, result: Result, changed: bool, rare: bool) -> None:
        notice = result._asdict() | {"camera": camera, "captured": captured, "changed": changed, "rare": rare}
        for subscriber in [each for each in self._by_sender.values() if each.wants(camera, changed, rare)]:
            subscriber.missed = (
                0 if self._send(subscriber, notice | {"missed": subscriber.missed}) else subscriber.missed + 1
            )

    def _send(self, subscriber: Subscriber, message: Message) -> bool:
        try:
            with suppress(zmq.Again):
                subscriber.envelope.respond(message)
                return True
        except zmq.ZMQError:
            del self._by_sender[subscriber.envelope.sender]
            self._recount()
        return False

    def _recount(self) -> None:
        self.wants_all = any(not (each.changes or each.rare) for each in self._by_sender.values())
