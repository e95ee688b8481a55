"""One connection to the daemon, matching replies to requests."""

import itertools
import math
import time

import zmq

from edgetailor_client.errors import Timeout
from edgetailor_client.protocol import Message, pack_request, result_of, unpack

QUEUED_REQUESTS = 16  # ZeroMQ's default of 1,000 is 6 GB of 1080p frames
SEND_MORE = int(zmq.SNDMORE)


class Channel:
    def __init__(self, endpoint: str, timeout: float) -> None:
        self._endpoint, self._timeout = endpoint, timeout
        self._ids = itertools.count(1)
        self._replies: dict[int, Message | None] = {}
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        for option, value in {
            zmq.LINGER: 0,
            zmq.IMMEDIATE: 1,  # frames must not queue up for a daemon that isn't there
            zmq.SNDHWM: QUEUED_REQUESTS,
            zmq.RCVHWM: 0,  # there are never more replies than requests, and the daemon drops what won't fit
            zmq.SNDTIMEO: math.ceil(timeout * 1000),
            zmq.RCVTIMEO: math.ceil(timeout * 1000),
        }.items():
            self._socket.setsockopt(option, value)
        self._socket.connect(endpoint)

    def send(self, op: str, fields: Message, payload: bytes | None = None) -> int:
        request_id = next(self._ids)
        header = pack_request(request_id, op, fields)
        try:
            if payload is None:
                self._socket.send(header)
            else:
                self._socket.send(header, SEND_MORE)
                self._socket.send(payload, 0, copy=len(payload) < zmq.COPY_THRESHOLD)
        except zmq.Again:
            raise self._timed_out() from None
        self._replies[request_id] = None
        return request_id

    def wait(self, request_id: int) -> Message:
        deadline = time.monotonic() + self._timeout
        try:
            while (reply := self._replies[request_id]) is None:
                if time.monotonic() > deadline:
                    raise self._timed_out()
                arrived = unpack(self._socket.recv())
                if arrived["id"] in self._replies:  # else it is a late reply to a request that was given up
                    self._replies[arrived["id"]] = arrived
        except zmq.Again:
            raise self._timed_out() from None
        finally:
            self.abandon(request_id)
        return result_of(reply)

    def ask(self, op: str, fields: Message) -> Message:
        return self.wait(self.send(op, fields))

    def abandon(self, request_id: int) -> None:
        self._replies.pop(request_id, None)

    def close(self) -> None:
        self._socket.close()

    def _timed_out(self) -> Timeout:
        return Timeout(f"no answer from {self._endpoint} in {self._timeout:g} s; is `edgetailor serve` running there?")
