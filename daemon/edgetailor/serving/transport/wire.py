"""Reading requests and replying, for both the frames and the control sockets."""

import logging
from collections.abc import Callable, Collection

import zmq

from edgetailor.serving.transport.admission import Outcome
from edgetailor_client.errors import BadMessage, EdgetailorError, InternalError, Refused, TooLarge, UnsupportedVersion
from edgetailor_client.protocol import MAX_HEADER_BYTES, VERSION, Message, pack_error, pack_reply, unpack
from edgetailor_models.errors import UserError
from edgetailor_models.runtime.allocator import release_freed_memory

log = logging.getLogger(__name__)

SEND_MORE, NO_WAIT = int(zmq.SNDMORE), int(zmq.DONTWAIT)
MOST_PARTS = 4  # more than any request has, so the rest need not be kept to refuse it

Parts = list[memoryview]


def receive_rest(socket: zmq.Socket) -> Parts:
    parts: Parts = []
    while len(parts) < MOST_PARTS:
        part = socket.recv(0, False)
        parts.append(part.buffer)
        if not part.more:
            return parts
    while socket.recv(0, False).more:
        pass
    release_freed_memory()  # ZeroMQ held the whole message, however large
    return parts


def send_to(socket: zmq.Socket, sender: bytes, reply: bytes) -> None:
    socket.send(sender, SEND_MORE | NO_WAIT)
    socket.send(reply, NO_WAIT)


class Envelope:
    """Where a request's one reply goes."""

    __slots__ = ("_send", "request_id", "sender")

    def __init__(self, send: Callable[[bytes], None], sender: bytes = b"") -> None:
        self._send, self.sender = send, sender
        self.request_id: int | None = None

    def open(self, part: memoryview, ops: Collection[str]) -> Message:
        if len(part) > MAX_HEADER_BYTES:
            raise BadMessage(f"the header is over {MAX_HEADER_BYTES} bytes")
        header = unpack(part)
        self.request_id = header["id"] if type(header.get("id")) is int else None
        if type(version := header.get("v")) is not int or version != VERSION:
            raise UnsupportedVersion(f"protocol version {version!r:.20} is unknown; this daemon speaks {VERSION}")
        if self.request_id is None:
            raise BadMessage("id must be an integer")
        if type(op := header.get("op")) is not str or op not in ops:
            raise BadMessage(f"op must be {' or '.join(ops)} on this socket")
        return header

    def respond(self, outcome: Outcome) -> None:
        """It never waits, so a client that doesn't read holds up nobody."""
        request_id = self.request_id
        self._send(pack_reply(request_id, outcome) if isinstance(outcome, dict) else pack_error(request_id, outcome))


def as_refusal(error: BaseException) -> EdgetailorError:
    if isinstance(error, EdgetailorError):
        return error
    if isinstance(error, MemoryError):
        error.__traceback__ = None  # it holds on to whatever filled the memory, and the reply needs some
        return TooLarge("the daemon has too little memory for this; send a smaller frame")
    if isinstance(error, UserError):
        return Refused(str(error))
    log.error("a request failed", exc_info=error)
    return InternalError(f"the daemon failed with {type(error).__name__}; see its log")
