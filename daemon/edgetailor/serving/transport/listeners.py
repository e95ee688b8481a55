"""The ways that frames come in: edgetailor's own protocol, and stock imagezmq senders."""

import json
import math
from collections.abc import Callable

import zmq

from edgetailor.serving.transport.admission import Outcome, Request
from edgetailor.serving.transport.wire import NO_WAIT, Envelope, Parts, receive_rest
from edgetailor_client.errors import BadMessage
from edgetailor_client.protocol import MAX_CAMERA_NAME, MAX_HEADER_BYTES, Message, check_payload_size, describe

Respond = Callable[[Outcome], None]
Check = Callable[[float], Request]  # given the time of arrival; raises if the message is unsound


class Listener:
    def __init__(self, socket: zmq.Socket) -> None:
        self.socket = socket

    def read(self, first: bytes) -> tuple[Respond, Check]:
        """Takes the rest of the message whose first part this is."""
        envelope, parts = Envelope(self.socket, first), receive_rest(self.socket)
        respond = envelope.respond
        return respond, lambda arrived: _request(envelope.open(parts[0], ("classify",)), parts[1:], arrived, respond)


class ImagezmqRequests(Listener):
    """Senders in REQ mode, which wait for ever unless they get one part back."""

    def read(self, first: bytes) -> tuple[Respond, Check]:
        parts = receive_rest(self.socket)

        def respond(outcome: Outcome) -> None:
            reply = outcome if isinstance(outcome, dict) else {"error": describe(outcome)}
            self.socket.send_multipart([first, b"", json.dumps(reply).encode()], NO_WAIT)

        return respond, lambda arrived: _imagezmq_request(parts[1:], arrived, respond)


class ImagezmqPublishers(Listener):
    """Senders in PUB mode, which take no reply. Their results are on the feed."""

    def read(self, first: bytes) -> tuple[Respond, Check]:
        parts = [memoryview(first), *(receive_rest(self.socket) if self.socket.rcvmore else [])]
        return _no_reply, lambda arrived: _imagezmq_request(parts, arrived, _no_reply)


def _no_reply(outcome: Outcome) -> None:
    pass


def _request(header: Message, payloads: Parts, arrived: float, respond: Respond) -> Request:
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
    return _request(header, parts[1:], arrived, respond)
