"""Keeps the learner running in a process of its own, and ferries messages to it from a thread."""

import logging
import math
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from edgetailor.config import Config
from edgetailor.control.telemetry import memory_mb
from edgetailor.learning.process.pacing import Gauge, Pacer
from edgetailor.learning.process.priority import Priority
from edgetailor.serving.exchange import Exchange
from edgetailor_models.bundle import Bundle, Manifest
from edgetailor_models.errors import UserError
from edgetailor_models.runtime.allocator import keep_freed_memory, release_freed_memory

log = logging.getLogger(__name__)

DELIVERY_SECONDS = 0.04
IDLE_DELIVERY_SECONDS = 0.2
RESTART_SECONDS = (1.0, 600.0)
STALL_SHOWN_SECONDS = 10.0
LONGEST_UNWATCHED_SECONDS = 1.5
LONGEST_START_SECONDS = 600.0
KEPT_FREE_BYTES = 64 * 2**20
PROCESSES = multiprocessing.get_context("spawn")


class LearnerLink(threading.Thread):
    """`prepare` runs before each learner starts, and gives the memories that it starts with."""

    def __init__(
        self, exchange: Exchange, bundle: Bundle, config: Config, prepare: Callable[[], Iterable[bytes]]
    ) -> None:
        super().__init__(name="learner-link", daemon=True)
        self._exchange, self._prepare = exchange, prepare
        self._arguments = (bundle.path, bundle.manifest, config, exchange.pipeline.engine_name == "cuda")
        self._gauge = PROCESSES.RawValue(Gauge, exchange.pipeline.controller.learner_allowance(time.perf_counter()))
        self._priority = Priority()
        self._stopping, self._wants_memories = threading.Event(), False
        self._process: multiprocessing.process.BaseProcess | None = None
        self._busy_since: float | None = None
        self._failure: str | None = None
        self._state, self._restarts = "starting", 0
        self._sampled, self._rate = (time.monotonic(), 0.0), 0.0

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def run(self) -> None:
        shortest, longest = RESTART_SECONDS
        pause = 0.0
        while not self._stopping.is_set():
            started = time.monotonic()
            try:
                self._run_learner()
            except Exception as error:
                if self._stopping.is_set():
                    return
                pause = shortest if time.monotonic() - started > longest else min(max(2 * pause, shortest), longest)
                self._failure = self._failure or (
                    str(error) if isinstance(error, UserError) else "it died; see the log"
                )
                self._state, self._restarts = "restarting", self._restarts + 1
                log.warning("the learner stopped (%s; %r); restarting it in %g s", self._failure, error, pause)
                self._exchange.abandon_adaptation(f"the learner stopped: {self._failure}")
                self._stopping.wait(pause)

    def stop(self, seconds_for_memories: float) -> None:
        self._wants_memories = seconds_for_memories > 0
        self._stopping.set()
        if self._state == "running":
            self._gauge.allowance = 1e18
            self.join(seconds_for_memories)
        self._kill("stopped")
        self.join(1)

    def supervise(self) -> None:
        """From another thread, since this one may be stuck on the learner."""
        controller, now, gauge = self._exchange.pipeline.controller, time.monotonic(), self._gauge
        if self._stopping.is_set():
            return
        gauge.allowance = controller.learner_allowance(time.perf_counter())
        if now - self._sampled[0] >= 1:
            self._rate, self._sampled = (gauge.spent - self._sampled[1]) / (now - self._sampled[0]), (now, gauge.spent)
        if (pid := self.pid) is None:
            return
        since, throttled = self._busy_since, controller.given.learner_macs_per_second and not self._exchange.paused
        if throttled and self._state == "running" and since is not None and now - since > LONGEST_UNWATCHED_SECONDS:
            self._exchange.pipeline.unwatched = True
        used = memory_mb(os.getpid()) + memory_mb(pid)
        if used > controller.memory_mb:
            self._kill(f"with it the daemon took {used:.0f} MB, over memory_mb = {controller.memory_mb:.0f}")
        elif self._silence() > (
            self._exchange.settings.stall_seconds if self._state == "running" else LONGEST_START_SECONDS
        ):
            self._kill(f"it hung for {self._silence():.0f} s")
        elif self._state == "running" and not self._priority.keep_fed(pid, now):
            self._kill("other programs left it no time, so it restarts at a higher priority")

    def problems(self) -> list[str]:
        if self._state != "running":
            return [f"the learner is not running: {self._failure}"] if self._failure else []
        stalled = self._silence() > min(STALL_SHOWN_SECONDS, self._exchange.settings.stall_seconds / 2)
        return [f"the learner has made no progress for {self._silence():.0f} s"] if stalled else []

    def status(self) -> dict[str, Any]:
        spending = {"macs": self._gauge.spent, "macs_per_second": self._rate}
        return {"state": self._state, "pid": self.pid, "restarts": self._restarts, **spending}

    def _silence(self) -> float:
        since = self._busy_since
        return 0.0 if since is None else time.monotonic() - max(since, self._gauge.alive_at)

    def _kill(self, reason: str) -> None:
        if process := self._process:
            self._failure = reason
            process.kill()

    def _run_learner(self) -> None:
        memories = list(self._prepare())
        ours, theirs = PROCESSES.Pipe()
        with ours:
            process = PROCESSES.Process(target=_learn, args=(theirs, self._gauge, *self._arguments), daemon=True)
            with theirs:
                process.start()
            self._process = process
            try:
                if self._stopping.is_set():
                    return
                self._converse(ours, memories)
                del memories
                self._priority.lower(process.pid or 0)
                self._state, self._failure = "running", None
                self._ferry(ours, process)
            finally:
                process.kill()
                process.join()
                self._process = self._busy_since = None

    def _ferry(self, connection: Connection, process: multiprocessing.process.BaseProcess) -> None:
        exchange, news_at = self._exchange, -math.inf
        while not self._stopping.wait(DELIVERY_SECONDS if time.monotonic() - news_at < 5 else IDLE_DELIVERY_SECONDS):
            if exchange.has_news or not process.is_alive():
                self._converse(connection, exchange.delivery(news_at := time.monotonic()))
            if exchange.pipeline.unwatched:
                # It first looks at what it missed. If a condition has ended, its next job withdraws the weights.
                before = exchange.conditions()
                self._converse(connection, replace(exchange.delivery(time.monotonic()), may_work=False))
                exchange.pipeline.unwatched = exchange.conditions() != before
        if self._wants_memories:
            exchange.wanted_memories.extend(name for name in exchange.lineages() if exchange.frames_of(name))
            self._converse(connection, exchange.delivery(time.monotonic()))

    def _converse(self, connection: Connection, message: object) -> None:
        self._busy_since = time.monotonic()
        connection.send(message)
        report, self._busy_since = connection.recv(), None
        if isinstance(report, UserError):
            raise report
        self._exchange.apply(report)


def _learn(connection: Connection, gauge: Gauge, path: Path, manifest: Manifest, config: Config, cuda: bool) -> None:
    # Ctrl-C and `systemctl stop` reach the whole group. The daemon decides when we stop.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    Priority.start()
    keep_freed_memory(KEPT_FREE_BYTES)
    # Batches come in ever new sizes, so oneDNN would only hoard the kernels that it builds for each.
    os.environ.update(ONEDNN_PRIMITIVE_CACHE_CAPACITY="256", LRU_CACHE_CAPACITY="256")
    with suppress(EOFError, ConnectionError):
        memories = connection.recv()
        from edgetailor.learning.learner import Learner  # torch loads only in this process

        try:
            bundle, keep_frames = Bundle(path, manifest), config.state.keep_frames
            learner = Learner.for_method(config.learning.method, bundle, None, cuda, keep_frames, Pacer(gauge).pay)
        except UserError as error:
            connection.send(error)
            return
        while memories:
            learner.recall(memories.pop())
        connection.send(learner.report())
        while True:
            connection.send(report := learner.step(connection.recv()))
            if report.events and not report.work_waiting:
                release_freed_memory()
