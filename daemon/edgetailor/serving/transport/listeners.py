"""The ways that frames come in by ZeroMQ: edgetailor's own protocol, and stock imagezmq senders."""

import json
import math
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Protocol

import zmq

from edgetailor.serving.transport.admission import Outcome, Request
from edgetailor.serving.transport.wire import NO_WAIT, Envelope, Parts, receive_rest, send_to
from edgetailor_client.errors import BadMessage
from edgetailor_client.protocol import MAX_CAMERA_NAME, MAX_HEADER_BYTES, Message, check_payload_size, describe

LONGEST_YIELD_SECONDS, CROWDED_SECONDS = 0.001, 0.5
EVENTS, READABLE = int(zmq.EVENTS), int(zmq.POLLIN)

Respond = Callable[[Outcome], None]
Check = Callable[[float], Request]  # given the time of arrival; raises if the message is unsound


class Listener(Protocol):
    def fileno(self) -> int:
        """Once `has_message` has said no, this turns readable when a message comes."""

    def has_message(self) -> bool: ...
    def read(self) -> tuple[Respond, Check]: ...


class ZeromqListener:
    def __init__(self, socket: zmq.Socket) -> None:
        self.socket, self._crowded_until = socket, 0.0

    def fileno(self) -> int:
        return self.socket.fileno()

    def has_message(self) -> bool:
        return bool(self.socket.get(EVENTS) & READABLE)  # type: ignore[operator]

    def read(self) -> tuple[Respond, Check]:
        envelope, parts = Envelope(partial(self._send, self.socket.recv())), receive_rest(self.socket)

        def check(arrived: float) -> Request:
            return frame_request(envelope.open(parts[0], ("classify",)), parts[1:], arrived, envelope.respond)

        return envelope.respond, check

    def _send(self, sender: bytes, reply: bytes) -> None:
        send_to(self.socket, sender, reply)
        self._let_reply_out()

    def _let_reply_out(self) -> None:
        """ZeroMQ's thread shares this core, and would wait while the frame is filed. So may another program."""
        if (before := time.perf_counter()) > self._crowded_until:
            os.sched_yield()
            if time.perf_counter() - before > LONGEST_YIELD_SECONDS:
                self._crowded_until = before + CROWDED_SECONDS


class ImagezmqRequests(ZeromqListener):
    """Senders in REQ mode, which wait for ever unless they get one part back."""

    def read(self) -> tuple[Respond, Check]:
        sender, parts = self.socket.recv(), receive_rest(self.socket)

        def respond(outcome: Outcome) -> None:
            reply = outcome if isinstance(outcome, dict) else {"error": describe(outcome)}
            self.socket.send_multipart([sender, b"", json.dumps(reply).encode()], NO_WAIT)
            self._let_reply_out()

        return respond, lambda arrived: _imagezmq_request(parts[1:], arrived, respond)


class ImagezmqPublishers(ZeromqListener):
    """Senders in PUB mode, which take no reply. Their results are on the feed."""

    def read(self) -> tuple[Respond, Check]:
        parts = receive_rest(self.socket)
        return _no_reply, lambda arrived: _imagezmq_request(parts, arrived, _no_reply)


def _no_reply(outcome: Outcome) -> None:
    pass


def frame_request(header: Message, payloads: Parts, arrived: float, respond: Respond) -> Request:
    camera, captured, deadline_ms = (
        header.get("camera", "default"),
        header.get("captured", 0),
        header.get("deadline_ms", math.inf),
    )
    if len(payloads) != 1:
        raise BadMessage("a frame takes two parts: the header and the payload")
    if type(camera) is not str or not 0 < len(camera) <= MAX_CAMERA_NAME:
        raise BadMessage(f"camera must be a string of 1 to {MAX_CAMERA_NAME} characters")
    if type(captured) not in (float, int) or not math.isfinite(captured):
        raise BadMessage("captured must be Unix time in seconds")
    if type(deadline_ms) not in (float, int) or not deadline_ms >= 0:
        raise BadMessage("deadline_ms must be a number of milliseconds, 0 or more")
    check_payload_size(len(payloads[0]))
    return Request(camera, header, payloads[0], arrived, arrived + deadline_ms / 1000, respond)


def _imagezmq_request(parts: Parts, arrived: float, respond: Respond) -> Request:
    try:
        sent = json.loads(bytes(parts[0][: MAX_HEADER_BYTES + 1]))
        name = sent["msg"] if type(sent["msg"]) is str else json.dumps(sent["msg"])
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise BadMessage('the first part must be imagezmq\'s JSON, with a "msg"') from error
    # JSON can carry lone surrogates, which nothing downstream could encode.
    header = {"camera": name.encode(errors="replace").decode()[:MAX_CAMERA_NAME] or "default", "format": "encoded"}
    if "shape" in sent:
        header |= {"format": "bgr", "shape": sent["shape"], "dtype": sent.get("dtype")}
    return frame_request(header, parts[1:], arrived, respond)
