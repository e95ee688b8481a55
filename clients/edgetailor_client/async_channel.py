"""One connection to the daemon, driven by an asyncio loop."""

import asyncio

import zmq

from edgetailor_client.channel import Connection
from edgetailor_client.errors import Timeout
from edgetailor_client.keys import Key
from edgetailor_client.protocol import Message, result_of, unpack

EVENTS, READABLE, WRITABLE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.POLLOUT)


class AsyncChannel(Connection):
    def __init__(self, endpoint: str, timeout: float, key: Key | None) -> None:
        super().__init__(endpoint, timeout, key)
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[int, asyncio.Future[Message]] = {}
        self._unsent: dict[int, tuple[str, Message, bytes | None]] = {}
        self._loop.add_reader(self._socket.fileno(), self._pump)

    async def ask(self, op: str, fields: Message, payload: bytes | None = None) -> Message:
        request_id = next(self._ids)
        reply = self._waiting[request_id] = self._loop.create_future()
        self._unsent[request_id] = op, fields, payload
        timer = self._loop.call_later(
            self._timeout, lambda: None if reply.done() else reply.set_exception(self._silence())
        )
        try:
            self._pump()
            return result_of(await reply)
        finally:
            timer.cancel()
            del self._waiting[request_id]
            self._unsent.pop(request_id, None)

    def close(self) -> None:
        if not self._socket.closed:
            self._loop.remove_reader(self._socket.fileno())
        for reply in self._waiting.values():
            if not reply.done():
                reply.set_exception(Timeout("the client was closed before the answer came"))
        super().close()

    def _pump(self) -> None:
        """The descriptor signals only a change, so all that can be done must be done now."""
        while True:
            events: int = self._socket.get(EVENTS)  # type: ignore[assignment]
            if events & READABLE:
                arrived = unpack(self._socket.recv())
                if (reply := self._waiting.get(arrived["id"])) and not reply.done():
                    reply.set_result(arrived)
            elif events & WRITABLE and self._unsent:
                request_id = next(iter(self._unsent))
                self._put(request_id, *self._unsent.pop(request_id))
            else:
                return
