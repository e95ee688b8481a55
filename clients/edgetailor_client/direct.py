"""A short cut for one frame at a time, to a daemon on this machine. It spares the hops through ZeroMQ's threads."""

import os
import socket
import sys
import time

from edgetailor_client.endpoints import direct_path
from edgetailor_client.errors import no_answer
from edgetailor_client.protocol import LARGEST_DIRECT, MAX_HEADER_BYTES, Message, pack_request, unpack

RETRY_SECONDS = 1.0


class DirectLine:
    def __init__(self, endpoint: str, timeout: float) -> None:
        self._endpoint, self._timeout, self._retry_at = endpoint, timeout, 0.0
        self._path = direct_path(endpoint) if sys.platform == "linux" else None
        self._idle: dict[int, socket.socket] = {}  # by process, so that a forked child can't take its parent's reply

    def ask(self, fields: Message, payload: bytes) -> Message | None:
        """The reply, or None if the frame must go by ZeroMQ."""
        if len(payload) > LARGEST_DIRECT - MAX_HEADER_BYTES:
            return None
        header, process = pack_request(0, "classify", fields), os.getpid()
        if not (line := self._idle.pop(process, None) or self._open()):
            return None
        reply = b""
        try:
            line.sendmsg([len(header).to_bytes(2, "little"), header, payload], [], socket.MSG_NOSIGNAL)
            reply = line.recv(16 * MAX_HEADER_BYTES)
        except TimeoutError:
            raise no_answer(self._endpoint, self._timeout) from None
        except OSError:
            pass
        finally:
            if reply:
                self._idle[process] = line
            else:
                self._give_up(line)  # or a late reply would pass for the next frame's
        return unpack(reply) if reply else None

    def close(self) -> None:
        while self._idle:
            self._idle.popitem()[1].close()

    __del__ = close

    def _open(self) -> socket.socket | None:
        if self._path is None or time.monotonic() < self._retry_at:
            return None
        line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        line.setblocking(False)  # a daemon too busy to accept is left to ZeroMQ
        if line.connect_ex(self._path):
            self._give_up(line)
            return None
        line.settimeout(self._timeout)
        line.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, LARGEST_DIRECT)
        return line

    def _give_up(self, line: socket.socket) -> None:
        line.close()
        self._retry_at = time.monotonic() + RETRY_SECONDS
