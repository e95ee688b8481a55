"""Joins the sockets, the pipeline, the label store and the learner into a running service."""

import logging
import math
import os
import signal
import threading
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from edgetailor.config import Config
from edgetailor.learning.link import LearnerLink
from edgetailor.learning.messages import Correction
from edgetailor.method import Method
from edgetailor.serving.decoding import decode_frame
from edgetailor.serving.gateway import Gateway, Reply
from edgetailor.serving.pipeline import WAITING_CORRECTIONS, Pipeline
from edgetailor.serving.sockets import bound_sockets, hold_lock
from edgetailor.state.labels import LabelStore
from edgetailor_client.errors import BadMessage, InternalError
from edgetailor_client.protocol import MAX_CAMERA_NAME, Message
from edgetailor_models.bundle import Bundle
from edgetailor_models.errors import UserError

log = logging.getLogger(__name__)


class Daemon:
    def __init__(self, bundle: Bundle, config: Config, state: Path | None, stack: ExitStack) -> None:
        self._started = time.monotonic()
        # Frame numbers start from the clock, so a label meant for an earlier run can't land on another frame.
        self._pipeline = Pipeline(bundle, config, first_frame_id=time.time_ns() // 1000)
        self._size = bundle.manifest.input.size
        frames, control = stack.enter_context(bound_sockets(config.serving))
        self._frames = Gateway(frames, {"classify": self._classify})
        self._control = Gateway(control, {"status": self._status, "correct": self._correct})
        self._labels = _open_labels(state or _default_state(config), bundle, stack)
        learning = config.learning.method is not Method.FROZEN
        self._link = LearnerLink(self._pipeline, bundle, self._stored_labels) if learning else None

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        control = threading.Thread(target=self._control.run, name="control")
        control.start()
        if self._link:
            self._link.start()
        log.info("serving on %s", self._pipeline.config.serving.endpoint)
        try:
            self._frames.run()
        finally:
            self._stop()
            if self._link:
                self._link.stop()
            control.join()

    def _stop(self, *signal_details: object) -> None:
        self._frames.stopping = self._control.stopping = True

    def _classify(self, header: Message, payloads: list[memoryview]) -> Reply:
        camera, captured = header.get("camera", "default"), header.get("captured", 0)
        if len(payloads) != 1:
            raise BadMessage("classify takes two parts: the header and the frame")
        if type(camera) is not str or not 0 < len(camera) <= MAX_CAMERA_NAME:
            raise BadMessage(f"camera must be a string of 1 to {MAX_CAMERA_NAME} characters")
        if type(captured) not in (float, int) or not math.isfinite(captured):
            raise BadMessage("captured must be Unix time in seconds")
        result = self._pipeline.answer(decode_frame(header, payloads[0], self._size), camera, time.monotonic())
        return Reply(result._asdict(), partial(self._pipeline.record, result))

    def _correct(self, header: Message, payloads: list[memoryview]) -> Reply:
        frame_id, label = header.get("frame_id"), header.get("label")
        if type(frame_id) is not int or type(label) is not str:
            raise BadMessage("correct needs an integer frame_id and a class name as label")
        correction = self._pipeline.correction_for(frame_id, label)
        try:
            self._labels.save(correction)
        except OSError as error:
            raise InternalError(f"the label was not saved ({error.strerror}); check the state folder") from error
        self._pipeline.corrections.append(correction)
        return Reply({})

    def _status(self, header: Message, payloads: list[memoryview]) -> Reply:
        status = self._pipeline.status()
        link = self._link
        status["learner"] |= {"state": link.state, "pid": link.pid} if link else {"state": "off", "pid": None}
        uptime = time.monotonic() - self._started
        return Reply({"pid": os.getpid(), "uptime_seconds": uptime, "refused": dict(self._frames.refused), **status})

    def _stored_labels(self) -> list[Correction]:
        return self._labels.newest(WAITING_CORRECTIONS)


def _default_state(config: Config) -> Path:
    """One folder an endpoint, so that two daemons never share labels."""
    endpoint = config.serving.endpoint
    if endpoint.startswith("ipc://"):
        return Path(f"{endpoint.removeprefix('ipc://')}.state")
    return Path.home() / ".edgetailor" / f"port-{endpoint.rpartition(':')[2]}.state"


def _open_labels(state: Path, bundle: Bundle, stack: ExitStack) -> LabelStore:
    try:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        hold_lock(stack, state / "lock", f"another daemon is using {state}; stop it, or choose another --state")
        return LabelStore(state / "labels", bundle.manifest)
    except OSError as error:
        raise UserError(f"cannot keep state in {state} ({error.strerror}); choose another --state") from error
