"""Keeps the serving thread and ZeroMQ's on one core. Waking a thread on another core costs more than its work."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from edgetailor.control.telemetry import ran_and_waited

LEAST_WAIT_SECONDS = 0.05
SHARING_SECONDS = 10.0


class HomeCore:
    """Made on the serving thread, after it has started all others, since new threads inherit its core."""

    def __init__(self) -> None:
        self._allowed, self._serving = sorted(os.sched_getaffinity(0)), threading.get_native_id()
        self._threads, self._core, self._times = [self._serving], -1, (0.0, 0.0)
        self._learner_times, self._shared_until = (0.0, 0.0), 0.0
        with suppress(OSError):
            names = Path("/proc/self/task").glob("*/comm")
            self._threads += [int(name.parent.name) for name in names if name.read_text().startswith("ZMQbg/IO")]
            self._times = ran_and_waited(self._serving)
            self._move(psutil.Process().cpu_num())

    def leave_if_crowded(self) -> None:
        with suppress(OSError):
            before, self._times = self._times, ran_and_waited(self._serving)
            loads = psutil.cpu_percent(percpu=True)
            if _mostly_waited(before, self._times):
                others = [core for core in self._allowed if core != self._core]
                self._move(min(others, key=lambda core: loads[core % len(loads)], default=self._core))

    def keep_away(self, learner: int) -> None:
        """Even at the lowest priority it holds this core for milliseconds. It may come back if it finds no other."""
        before, self._learner_times = self._learner_times, ran_and_waited(learner)
        if _mostly_waited(before, self._learner_times):
            self._shared_until = time.monotonic() + SHARING_SECONDS
        others = {*self._allowed} - {self._core} if time.monotonic() > self._shared_until else set()
        for thread in Path(f"/proc/{learner}/task").iterdir():
            os.sched_setaffinity(int(thread.name), others or self._allowed)

    def _move(self, core: int) -> None:
        self._core = core
        for thread in self._threads:
            os.sched_setaffinity(thread, {core})


def _mostly_waited(before: tuple[float, float], after: tuple[float, float]) -> bool:
    """Between two readings of `ran_and_waited`."""
    return after[1] - before[1] > max(LEAST_WAIT_SECONDS, after[0] - before[0])
