"""The learner runs only on cores that would be idle, unless that starves it."""

import os
import time
from contextlib import suppress
from pathlib import Path

from edgetailor.control.telemetry import ran_and_waited

NICENESS = 5  # for when it must compete; lower still, and a busy machine would all but stop it
WINDOW_SECONDS = 1.0
STARVED_SHARE = 0.9  # of a window, spent ready to run but not running
COMPETING_SECONDS = 30.0


class Priority:
    """A merely nice process keeps its core for the rest of its time slice, which shows in serving's p99."""

    def __init__(self) -> None:
        self._may_idle, self._pid, self._times = True, 0, (0.0, 0.0)
        self._idle, self._since = False, 0.0
        self._window: tuple[float, float] | None = None  # when it began, and the CPU time used by then

    @staticmethod
    def start() -> None:
        """In the learner's own process."""
        os.nice(NICENESS)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # short of memory, the kernel takes it first

    @staticmethod
    def start_watching() -> None:
        """In the thread that watches the frames. It must never starve, and must not interrupt serving as it wakes."""
        _set_policy(0, os.SCHED_BATCH)

    def lower(self, pid: int) -> None:
        """Unless it has had to wait for a core lately, which shows that none is idle."""
        (ran, waited), before = (times := ran_and_waited(pid)), self._times if pid == self._pid else (0.0, 0.0)
        self._pid, self._times, self._since = pid, times, time.monotonic()
        self._idle = self._may_idle and waited - before[1] <= ran - before[0] and _set_policy(pid, os.SCHED_IDLE)
        self._window = None

    def keep_fed(self, pid: int, now: float) -> bool:
        """False if only a restart can help, because this user may not raise a priority again."""
        if not self._idle:
            if now - self._since > COMPETING_SECONDS:
                self.lower(pid)
            return True
        try:
            ran = ran_and_waited(pid)[0]
            ready = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "R"
        except OSError:
            return True
        if not ran or not ready or self._window is None:
            self._window = (now, ran) if ready else None
        elif (seconds := now - self._window[0]) >= WINDOW_SECONDS:
            starved, self._window = ran - self._window[1] < (1 - STARVED_SHARE) * seconds, (now, ran)
            if starved:
                self._idle, self._since, self._times = False, now, ran_and_waited(pid)
                self._may_idle = _set_policy(pid, os.SCHED_BATCH)
                return self._may_idle
        return True


def _set_policy(pid: int, policy: int) -> bool:
    try:
        os.sched_setscheduler(pid, policy, os.sched_param(0))
    except OSError:
        return False
    return True
