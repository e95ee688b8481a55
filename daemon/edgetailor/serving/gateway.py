"""The loop that turns each request on a socket into exactly one reply."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import zmq

from edgetailor_client.errors import BadMessage, EdgetailorError, InternalError, UnsupportedVersion
from edgetailor_client.protocol import MAX_HEADER_BYTES, VERSION, Message, pack_error, pack_reply, unpack

log = logging.getLogger(__name__)

SEND_MORE = int(zmq.SNDMORE)
STOP_CHECK_MS = 250


class Reply(NamedTuple):
    result: Message
    on_sent: Callable[[float], None] | None = None  # told how long the request took; the client isn't kept waiting


Handler = Callable[[Message, list[memoryview]], Reply]


class Gateway:
    def __init__(self, socket: zmq.Socket, handlers: Mapping[str, Handler]) -> None:
        self._socket, self._handlers = socket, handlers
        self._socket.rcvtimeo = STOP_CHECK_MS
        self.refused: Counter[str] = Counter()
        self.stopping = False

    def run(self) -> None:
        while not self.stopping:
            try:
                sender = self._socket.recv()
            except zmq.Again:
                continue
            received = time.perf_counter()
            parts = [self._socket.recv(copy=False)]
            while parts[-1].more:
                parts.append(self._socket.recv(copy=False))
            packed, on_sent = self._reply_to([part.buffer for part in parts])
            # A ROUTER drops what a client has no room for, so one that never reads holds up nobody.
            self._socket.send(sender, SEND_MORE)
            self._socket.send(packed)
            if on_sent:
                on_sent(time.perf_counter() - received)

    def _reply_to(self, parts: list[memoryview]) -> tuple[bytes, Callable[[float], None] | None]:
        request_id = None
        try:
            if len(parts[0]) > MAX_HEADER_BYTES:
                raise BadMessage(f"the header is over {MAX_HEADER_BYTES} bytes")
            header = unpack(parts[0])
            request_id = header["id"] if type(header.get("id")) is int else None
            if type(version := header.get("v")) is not int or version != VERSION:
                raise UnsupportedVersion(f"protocol version {version!r:.20} is unknown; this daemon speaks {VERSION}")
            if request_id is None:
                raise BadMessage("id must be an integer")
            if type(op := header.get("op")) is not str or op not in self._handlers:
                raise BadMessage(f"op must be {' or '.join(self._handlers)} on this socket")
            result, on_sent = self._handlers[op](header, parts[1:])
            return pack_reply(request_id, result), on_sent
        except EdgetailorError as error:
            refusal = error
        except Exception as error:
            if self.refused[InternalError.code].bit_count() <= 1:  # ever more rarely, to spare the flash
                log.exception("a request failed")
            refusal = InternalError(f"the daemon failed with {type(error).__name__}; see its log")
        self.refused[refusal.code] += 1
        return pack_error(request_id, refusal), None
