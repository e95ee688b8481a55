"""Holds the learner to its allowance, layer by layer, through memory that both processes share."""

import ctypes
import threading
import time
from collections.abc import Callable

BURST_SECONDS = 0.1
LONGEST_SLEEP = 0.1


class Gauge(ctypes.Structure):
    _fields_ = (
        ("allowance", ctypes.c_double),  # multiply-adds a second; the daemon sets it
        ("spent", ctypes.c_double),
        ("alive_at", ctypes.c_double),  # when a job last got anywhere, on the monotonic clock
    )


class Pacer:
    def __init__(self, gauge: Gauge) -> None:
        self._gauge, self._lock = gauge, threading.Lock()
        self._balance, self._credited_at = 0.0, time.monotonic()

    def charge(self, macs: float) -> None:
        """For work that can't wait. The next payment waits for it instead."""
        with self._lock:
            self._credit(BURST_SECONDS)
            self._balance -= macs
            self._gauge.spent += macs

    def pay(self, macs: float, check: Callable[[], None] = lambda: None) -> None:
        """Returns once the allowance has covered the work. `check` may raise, to end the wait."""
        most_seconds = BURST_SECONDS
        while True:
            check()
            with self._lock:
                self._credit(most_seconds)
                paid = min(macs, max(0.0, self._balance))
                self._balance, macs = self._balance - paid, macs - paid
                self._gauge.spent += paid
                self._gauge.alive_at = self._credited_at
            if not macs:
                return
            time.sleep(min(LONGEST_SLEEP, (macs - self._balance) / self._gauge.allowance))
            most_seconds = 2 * LONGEST_SLEEP

    def _credit(self, most_seconds: float) -> None:
        now, allowance = time.monotonic(), self._gauge.allowance
        self._balance = min(self._balance + (now - self._credited_at) * allowance, most_seconds * allowance)
        self._credited_at = now
