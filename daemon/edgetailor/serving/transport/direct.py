"""The daemon's end of the SDK's short cut: a plain Unix socket that keeps each message whole."""

import select
import socket
from contextlib import suppress
from functools import partial

from edgetailor.serving.transport.admission import Request
from edgetailor.serving.transport.listeners import Check, Respond, frame_request
from edgetailor.serving.transport.wire import Envelope
from edgetailor_client.errors import TooLarge
from edgetailor_client.protocol import LARGEST_DIRECT

MOST_CONNECTIONS = 256  # a further client is hung up on, and uses ZeroMQ


class DirectListener:
    def __init__(self) -> None:
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._connections: dict[int, socket.socket] = {}
        self._epoll, self._ready = select.epoll(), list[tuple[int, int]]()
        self._arrived: tuple[socket.socket, bytes] | None = None

    def listen(self) -> None:
        self.socket.listen()
        self._watch(self.socket)

    def fileno(self) -> int:
        return self._epoll.fileno()

    def has_message(self) -> bool:
        """Connections take turns."""
        if not (self._arrived or self._ready):
            self._ready = self._epoll.poll(0, MOST_CONNECTIONS)[::-1]
        while self._ready and not self._arrived:
            if connection := self._connections.get(self._ready.pop()[0]):
                self._receive(connection)
            else:
                self._accept()
        return self._arrived is not None

    def read(self) -> tuple[Respond, Check]:
        assert self._arrived
        (connection, message), self._arrived = self._arrived, None
        envelope = Envelope(partial(_send, connection))
        return envelope.respond, partial(_request, envelope, memoryview(message))

    def close(self) -> None:
        for each in (self.socket, *self._connections.values()):
            each.close()
        self._epoll.close()

    def _accept(self) -> None:
        with suppress(OSError):
            connection = self.socket.accept()[0]
            if len(self._connections) < MOST_CONNECTIONS:
                self._connections[self._watch(connection)] = connection
            else:
                connection.close()

    def _watch(self, watched: socket.socket) -> int:
        watched.setblocking(False)
        self._epoll.register(watched, select.EPOLLIN)
        return watched.fileno()

    def _receive(self, connection: socket.socket) -> None:
        with suppress(OSError):
            if message := connection.recv(LARGEST_DIRECT + 1):
                self._arrived = connection, message
                return
        self._epoll.unregister(connection)
        self._connections.pop(connection.fileno()).close()


def _request(envelope: Envelope, message: memoryview, arrived: float) -> Request:
    end = 2 + int.from_bytes(message[:2], "little")
    header = envelope.open(message[2:end], ("classify",))
    if len(message) > LARGEST_DIRECT:
        raise TooLarge(f"the direct socket takes {LARGEST_DIRECT:,} bytes; send this frame by ZeroMQ")
    return frame_request(header, [message[end:]], arrived, envelope.respond)


def _send(connection: socket.socket, reply: bytes) -> None:
    with suppress(OSError):  # the client has gone, or reads nothing
        connection.send(reply)
