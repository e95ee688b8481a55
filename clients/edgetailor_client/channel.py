"""One connection to the daemon, matching replies to requests."""

import itertools
import math
import os
import time

import zmq

from edgetailor_client.errors import EdgetailorError, Forbidden, no_answer
from edgetailor_client.keys import Key
from edgetailor_client.protocol import Message, pack_request, result_of, unpack

QUEUED_REQUESTS = 16  # ZeroMQ's default of 1,000 is 6 GB of 1080p frames
HEARTBEAT_MS = 5000
LARGEST_COPIED = 2**20  # lending ZeroMQ the bytes instead wakes a further thread, to take them back
SEND_MORE = int(zmq.SNDMORE)


class Connection:
    """The socket, for both the blocking and the asyncio channel."""

    def __init__(self, endpoint: str, timeout: float, key: Key | None, unread: int = 0) -> None:
        self._endpoint, self._timeout = endpoint, timeout
        self._ids = itertools.count(1)
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        for option, value in {
            zmq.LINGER: 0,
            zmq.IMMEDIATE: 1,  # frames must not queue up for a daemon that isn't there
            zmq.SNDHWM: QUEUED_REQUESTS,
            zmq.RCVHWM: unread,  # 0 is no limit: there are never more replies than requests
            zmq.SNDTIMEO: math.ceil(timeout * 1000),
            zmq.RCVTIMEO: math.ceil(timeout * 1000),
        }.items():
            self._socket.setsockopt(option, value)
        self._rejections: zmq.Socket | None = None
        if endpoint.startswith("tcp://"):
            # A daemon that loses power closes no connection.
            self._socket.set(zmq.HEARTBEAT_IVL, HEARTBEAT_MS)
            self._socket.set(zmq.HEARTBEAT_TIMEOUT, 3 * HEARTBEAT_MS)
            if key:
                for option, part in zip(
                    (zmq.CURVE_SERVERKEY, zmq.CURVE_PUBLICKEY, zmq.CURVE_SECRETKEY), key, strict=True
                ):
                    self._socket.set(option, part.encode())
                self._rejections = self._socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH)
        self._socket.connect(endpoint)

    def close(self) -> None:
        if self._rejections and not self._socket.closed:
            self._socket.disable_monitor()
            self._rejections.close()
        self._socket.close()

    def _put(self, request_id: int, op: str, fields: Message, payload: bytes | None, flags: int = 0) -> None:
        header = pack_request(request_id, op, fields)
        if payload is None:
            self._socket.send(header, flags)
        else:
            self._socket.send(header, flags | SEND_MORE)
            self._socket.send(payload, flags, copy=len(payload) < LARGEST_COPIED)

    def _silence(self) -> EdgetailorError:
        """Why nothing came. ZeroMQ itself only ever keeps trying."""
        if self._rejections and self._rejections.poll(0):
            while self._rejections.poll(0):
                self._rejections.recv_multipart()
            self._socket.disconnect(self._endpoint)  # it has given up on this peer; the key may be added later
            self._socket.connect(self._endpoint)
            return Forbidden(f"{self._endpoint} does not accept this key; make one there with `edgetailor key`")
        path = self._endpoint.removeprefix("ipc://")
        if os.path.exists(path) and not os.access(path, os.W_OK):  # noqa: PTH110
            return Forbidden(f"this user may not open {path}; join the group that owns it, or use sudo")
        return no_answer(self._endpoint, self._timeout)


class Channel(Connection):
    def __init__(self, endpoint: str, timeout: float, key: Key | None, unread: int = 0) -> None:
        super().__init__(endpoint, timeout, key, unread)
        self._replies: dict[int, Message | None] = {}

    def send(self, op: str, fields: Message, payload: bytes | None = None) -> int:
        try:
            self._put(request_id := next(self._ids), op, fields, payload)
        except zmq.Again:
            raise self._silence() from None
        self._replies[request_id] = None
        return request_id

    def wait(self, request_id: int) -> Message:
        deadline = time.monotonic() + self._timeout
        try:
            while (reply := self._replies[request_id]) is None:
                if time.monotonic() > deadline:
                    raise self._silence()
                self._receive()
        except zmq.Again:
            raise self._silence() from None
        finally:
            self.abandon(request_id)
        return result_of(reply)

    def has_reply(self, request_id: int) -> bool:
        while self._replies[request_id] is None and self._socket.poll(0):
            self._receive()
        return self._replies[request_id] is not None

    def abandon(self, request_id: int) -> None:
        self._replies.pop(request_id, None)

    def listen(self, op: str, fields: Message, seconds: float) -> Message | None:
        """The next message of a feed. After a silence, asks for the feed again, as a restarted daemon needs."""
        if self._socket.poll(int(1000 * seconds)):
            return result_of(unpack(self._socket.recv()))
        if self._socket.poll(0, zmq.POLLOUT):
            self._put(0, op, fields, None)
        return None

    def _receive(self) -> None:
        arrived = unpack(self._socket.recv())
        if arrived["id"] in self._replies:  # else it is a late reply to a request that was given up
            self._replies[arrived["id"]] = arrived
