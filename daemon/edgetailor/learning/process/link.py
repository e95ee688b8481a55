"""Keeps the learner running in a process of its own, and ferries messages to it from a thread."""

import itertools
import logging
import math
import multiprocessing
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from typing import Any

from edgetailor.config import Config
from edgetailor.control.telemetry import memory_mb, own_gpu_memory_mb
from edgetailor.learning.process.pacing import Gauge
from edgetailor.learning.process.priority import Priority
from edgetailor.learning.process.worker import learn
from edgetailor.serving.exchange import Exchange
from edgetailor_models.bundle import Bundle
from edgetailor_models.errors import UserError

log = logging.getLogger(__name__)

DELIVERY_SECONDS = 0.04
IDLE_DELIVERY_SECONDS = 0.2
RESTART_SECONDS = (1.0, 600.0)
STALL_SHOWN_SECONDS = 10.0
STOP_SECONDS = 5.0
MEMORY_READINGS = 120
SHEDDING_SHARE, KILLING_SHARE = 0.92, 1.15  # of the memory budget; the default leaves that room under a service's cap
SHEDDING_SECONDS = 2.0
OVER_BUDGET_SECONDS = 30.0
LONGEST_START_SECONDS = 600.0
PROCESSES = multiprocessing.get_context("spawn")


class LearnerLink(threading.Thread):
    """`prepare` runs as each learner starts. It gives the ids of the labels, and then each camera's saved state."""

    def __init__(
        self, exchange: Exchange, bundle: Bundle, config: Config, prepare: Callable[[], Iterable[object]]
    ) -> None:
        super().__init__(name="learner-link", daemon=True)
        self._exchange, self._prepare = exchange, prepare
        self._arguments = (bundle.path, bundle.manifest, config, exchange.pipeline.engine_name == "cuda")
        self._gauge = PROCESSES.RawValue(Gauge, exchange.pipeline.controller.learner_allowance(time.perf_counter()))
        self._priority = Priority()
        self._stopping = threading.Event()
        self._serving_mb: deque[float] = deque(maxlen=MEMORY_READINGS)
        self._process: multiprocessing.process.BaseProcess | None = None
        self._waiting_since: float | None = None
        self._working_since: float | None = None
        self._failure: str | None = None
        self._state, self._restarts = "starting", 0
        self._shed_at, self._over_since = -math.inf, math.inf
        self._sampled, self._rate = (time.monotonic(), 0.0), 0.0

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def memory_mb(self) -> float:
        return memory_mb(self.pid) + self._exchange.report.status.get("gpu_mb", 0.0)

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
                self._exchange.disconnect(f"the learner stopped: {self._failure}")
                self._stopping.wait(pause)

    def stop(self) -> None:
        self._stopping.set()
        self._exchange.asked.set()
        self._kill("stopped")
        self.join(STOP_SECONDS)
        self._exchange.disconnect(None)

    def supervise(self) -> None:
        """From another thread, since this one may be stuck on the learner."""
        controller, now, gauge = self._exchange.pipeline.controller, time.monotonic(), self._gauge
        if self._stopping.is_set():
            return
        gauge.allowance = controller.learner_allowance(time.perf_counter())
        if now - self._sampled[0] >= 1:
            self._rate, self._sampled = (gauge.spent - self._sampled[1]) / (now - self._sampled[0]), (now, gauge.spent)
        if (pid := self.pid) is None:
            self._over_since = math.inf
            return
        # A burst of frames or an oversize message passes, and stopping the learner for it would gain nothing.
        self._serving_mb.append(memory_mb(os.getpid()) + own_gpu_memory_mb())
        used = min(self._serving_mb) + self.memory_mb()
        if used > SHEDDING_SHARE * controller.memory_mb and now - self._shed_at >= SHEDDING_SECONDS:
            self._exchange.short_of_memory, self._shed_at = True, now
        self._over_since = min(self._over_since, now) if used > controller.memory_mb else math.inf
        if now - self._over_since > OVER_BUDGET_SECONDS or used > KILLING_SHARE * controller.memory_mb:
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
        """How long it has owed a report, or has had a job and got nowhere with it."""
        now, working = time.monotonic(), self._working_since
        return now - min(self._waiting_since or now, max(working, self._gauge.alive_at) if working else now)

    def _kill(self, reason: str) -> None:
        if process := self._process:
            self._failure = reason
            process.kill()

    def _run_learner(self) -> None:
        ours, theirs = PROCESSES.Pipe()
        with ours:
            process = PROCESSES.Process(target=learn, args=(theirs, self._gauge, *self._arguments), daemon=True)
            with theirs:
                process.start()
            self._process, self._waiting_since = process, time.monotonic()
            try:
                if self._stopping.is_set():
                    return
                if failure := ours.recv():
                    raise failure
                for message in itertools.chain(self._prepare(), [None]):
                    ours.send(message)
                self._exchange.connect()
                self._priority.lower(process.pid or 0)
                self._state, self._failure, self._waiting_since = "running", None, None
                self._ferry(ours, process)
            finally:
                process.kill()
                process.join()
                self._process = self._waiting_since = self._working_since = None

    def _ferry(self, connection: Connection, process: multiprocessing.process.BaseProcess) -> None:
        exchange, news_at = self._exchange, 0.0
        while not self._stopping.is_set():
            exchange.asked.wait(DELIVERY_SECONDS if time.monotonic() - news_at < 5 else IDLE_DELIVERY_SECONDS)
            if exchange.has_news or not process.is_alive():
                self._waiting_since = news_at = time.monotonic()
                connection.send(exchange.delivery(time.perf_counter()))
                report, self._waiting_since = connection.recv(), None
                self._working_since = (self._working_since or time.monotonic()) if report.working else None
                exchange.apply(report)
