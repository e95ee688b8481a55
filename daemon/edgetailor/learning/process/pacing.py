"""Holds the learner to its allowance, layer by layer, through memory that both processes share."""

import ctypes
import time

BURST_SECONDS = 0.1
LONGEST_SLEEP = 0.1


class Gauge(ctypes.Structure):
    _fields_ = (
        ("allowance", ctypes.c_double),  # multiply-adds a second; the daemon sets it
        ("spent", ctypes.c_double),
        ("alive_at", ctypes.c_double),  # on the monotonic clock
    )


class Pacer:
    def __init__(self, gauge: Gauge) -> None:
        self._gauge = gauge
        self._balance, self._credited_at = 0.0, time.monotonic()

    def pay(self, macs: float) -> None:
        """Returns once the allowance has covered the work."""
        gauge = self._gauge
        self._credit(BURST_SECONDS * gauge.allowance)
        while macs > self._balance:
            gauge.spent += self._balance
            macs, self._balance = macs - self._balance, 0.0
            time.sleep(min(LONGEST_SLEEP, macs / gauge.allowance))
            self._credit(2 * LONGEST_SLEEP * gauge.allowance)
        self._balance -= macs
        gauge.spent += macs

    def _credit(self, most: float) -> None:
        now = self._gauge.alive_at = time.monotonic()
        self._balance = min(self._balance + (now - self._credited_at) * self._gauge.allowance, most)
        self._credited_at = now
