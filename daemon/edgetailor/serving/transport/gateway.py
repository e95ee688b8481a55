"""The serving loop: read what has arrived, answer one batch, repeat. Each request gets exactly one reply."""

import select
import time
from collections import Counter
from collections.abc import Callable, Sequence

from edgetailor.serving.pipeline import Job, Pipeline
from edgetailor.serving.transport.admission import Admission, Request
from edgetailor.serving.transport.decoding import decode_frame
from edgetailor.serving.transport.listeners import Listener, Respond
from edgetailor.serving.transport.wire import as_refusal
from edgetailor_client.errors import Dropped
from edgetailor_models.data.layout import Layout

IDLE_WAKE_SECONDS = 0.25
READS_A_TURN = 256  # so that a flood can't keep the loop from answering
BATCH_SECONDS = 0.002  # batching may add about this much to the first frame's wait
LARGEST_BATCH = 8


class Gateway:
    def __init__(self, listeners: Sequence[Listener], pipeline: Pipeline) -> None:
        self.pipeline = pipeline  # a reload replaces it
        self.refused: Counter[str] = Counter()
        self.stopping = False
        self._listeners, self._waiting = listeners, Admission(self._drop)
        self._epoll, self._by_descriptor = select.epoll(), {listener.fileno(): listener for listener in listeners}
        for descriptor in self._by_descriptor:
            self._epoll.register(descriptor, select.EPOLLIN)
        self._last_read = time.perf_counter()

    def run(self, on_turn: Callable[[float], None]) -> None:
        while not self.stopping:
            if not self._read(self._listeners) and not self._waiting.frames:
                woken = self._epoll.poll(IDLE_WAKE_SECONDS, len(self._listeners))
                self._last_read = time.perf_counter()
                self._read([self._by_descriptor[descriptor] for descriptor, _ in woken])
            if self._waiting.frames:
                self._answer_batch()
            on_turn(self._last_read)
        while self._waiting.frames:
            self._refuse(self._waiting.take(0).respond, Dropped("the daemon is stopping"))
        self._epoll.close()

    def _read(self, listeners: Sequence[Listener]) -> bool:
        """Returns whether anything had arrived."""
        started, found = time.perf_counter(), False
        for listener in listeners:
            for _ in range(READS_A_TURN):
                if not (listener.has_message() and self._waiting.make_room()):
                    break
                (respond, check), found = listener.read(), True
                try:
                    # It came at some moment since the sockets were last read. Taking the earliest hides no latency.
                    self._waiting.add(check(self._last_read))
                except Exception as error:
                    self._refuse(respond, error)
        self._last_read = started
        return found

    def _answer_batch(self) -> None:
        pipeline, started = self.pipeline, time.perf_counter()
        # Unless a user has set a target, senders that wait their turn get every frame answered in full.
        hurried = pipeline.controller.given.latency_ms is not None or self._waiting.has_backlog
        unanswered, jobs = self._take_batch(pipeline, started, hurried)
        size = pipeline.spec.shape[:2] if pipeline.spec.layout is Layout.RGB else None
        try:
            for position, result, send_whole in pipeline.answer(jobs, time.perf_counter(), hurried) if jobs else ():
                if isinstance(result, Exception):
                    self._refuse(unanswered.pop(position), result)
                else:
                    fields = zip(result._fields, result, strict=True)
                    unanswered.pop(position)(dict(fields, size=size, send_whole=send_whole, shrink_to=0))
        except Exception as error:
            for respond in unanswered.values():
                self._refuse(respond, error)
        if rest := pipeline.controller.rest_share:
            time.sleep(min(1.0, rest * (time.perf_counter() - started)))

    def _take_batch(self, pipeline: Pipeline, started: float, hurried: bool) -> tuple[dict[int, Respond], list[Job]]:
        """Only from what is already waiting."""
        controller = pipeline.controller
        stale_before, spent = started - controller.longest_wait if hurried else 0.0, 0.0
        allowed = min(BATCH_SECONDS, controller.seconds_allowed / 10)
        responds: dict[int, Respond] = {}
        jobs: list[Job] = []
        while self._waiting.frames and len(jobs) < LARGEST_BATCH and spent < allowed:
            camera, header, payload, arrived, deadline, respond = self._waiting.take(stale_before)
            try:
                frame, original = decode_frame(header, payload, pipeline.spec)
                responds[len(jobs)] = respond
                jobs.append(Job(frame, camera, arrived, deadline, header.get("captured"), original))
            except Exception as error:
                self._refuse(respond, error)
            if self._waiting.frames:
                spent = time.perf_counter() - started + (len(jobs) + 1) * controller.stage_seconds[0]
        return responds, jobs

    def _drop(self, request: Request) -> None:
        if camera := self.pipeline.cameras.by_name.get(request.camera):
            camera.dropped_frames += 1
        self._refuse(request.respond, Dropped("the daemon is overloaded, and went on to a newer frame"))

    def _refuse(self, respond: Respond, error: Exception) -> None:
        refusal = as_refusal(error)
        self.refused[refusal.code] += 1
        respond(refusal)
