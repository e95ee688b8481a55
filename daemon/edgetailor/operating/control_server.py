"""The control socket's thread. Commands may wait on the disk, so they run in another, and `status` always answers."""

import logging
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import zmq

from edgetailor.operating.subscribers import Subscribers
from edgetailor.serving.pipeline import Job, Pipeline
from edgetailor.serving.transport.admission import Outcome
from edgetailor.serving.transport.wire import Envelope, as_refusal, receive_rest, send_to
from edgetailor_client.errors import Refused
from edgetailor_client.protocol import Message, Result

log = logging.getLogger(__name__)

WAITING_COMMANDS = 256
WAITING_NOTICES = 4096
STOP_SECONDS = 15.0

Command = Callable[[Message], Message]


class ControlServer(threading.Thread):
    def __init__(
        self,
        socket: zmq.Socket,
        status: Callable[[], Message],
        commands: Mapping[str, Command],
        pipeline: Callable[[], Pipeline],
    ) -> None:
        super().__init__(name="control")
        self._socket, self._status, self._commands, self._pipeline = socket, status, commands, pipeline
        self._subscribers, self._working = Subscribers(), threading.Lock()
        self._asked: queue.SimpleQueue[tuple[Envelope | None, Callable[[], Any]]] = queue.SimpleQueue()
        self._done: deque[tuple[Envelope, Outcome]] = deque()
        self._notices: deque[tuple[str, float | None, Result, bool, bool]] = deque(maxlen=WAITING_NOTICES)
        self._bell, self._stopping = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC), False

    def run(self) -> None:
        threading.Thread(target=self._carry_out, name="commands", daemon=True).start()
        poller = zmq.Poller()
        poller.register(self._socket, zmq.POLLIN)
        poller.register(self._bell, zmq.POLLIN)
        while not self._stopping:
            ready = dict(poller.poll())
            if self._socket in ready:
                self._receive()
            if self._bell in ready:
                os.eventfd_read(self._bell)
            while self._done:
                _reply(*self._done.popleft())
            while self._notices:
                self._subscribers.tell(*self._notices.popleft())
            self._pipeline().on_result = self._overhear if self._subscribers else None

    def run_unasked(self, action: Callable[[], None]) -> None:
        """Safe in a signal handler."""
        if self._asked.qsize() < WAITING_COMMANDS // 2:
            self._asked.put((None, action))

    def stop(self) -> None:
        """A reload that is under way finishes first, or its learner would outlive the daemon."""
        self._working.acquire(timeout=STOP_SECONDS)
        self._stopping = True
        os.eventfd_write(self._bell, 1)
        self.join()

    def _overhear(self, job: Job, result: Result, changed: bool, rare: bool) -> None:
        """On the serving thread."""
        if changed or rare or self._subscribers.wants_all:
            self._notices.append((job.camera, job.captured, result, changed, rare))
            os.eventfd_write(self._bell, 1)

    def _receive(self) -> None:
        sender, parts = self._socket.recv(), receive_rest(self._socket)
        envelope = Envelope(partial(send_to, self._socket, sender), sender)
        try:
            header = envelope.open(parts[0], ["status", "subscribe", *self._commands])
            if header["op"] == "status":
                _reply(envelope, self._status())
            elif header["op"] == "subscribe":
                self._subscribers.add(envelope, header)
                self._pipeline().on_result = self._overhear
                _reply(envelope, {})
            elif self._asked.qsize() >= WAITING_COMMANDS:
                raise Refused("too many commands are waiting; `status` says if the disk is blocked")
            else:
                header["payload"] = bytes(parts[1]) if parts[1:] else None
                self._asked.put((envelope, partial(self._commands[header["op"]], header)))
        except Exception as error:
            _reply(envelope, as_refusal(error))

    def _carry_out(self) -> None:
        while not self._stopping:
            envelope, action = self._asked.get()
            outcome: Outcome
            try:
                with self._working:
                    outcome = action()
            except Exception as error:
                outcome = as_refusal(error)
                if envelope is None:
                    log.error("refused: %s", outcome)
            if envelope:
                self._done.append((envelope, outcome))
                os.eventfd_write(self._bell, 1)


def _reply(envelope: Envelope, outcome: Outcome) -> None:
    with suppress(zmq.ZMQError):  # it has gone, or isn't reading
        envelope.respond(outcome)
