"""Turns budgets into exit thresholds, the learner's allowance and the longest wait. The caller supplies the time.

Pressure is one number. From 0 to 1 it takes away learning, from 1 to 2 depth, and past 2 frames.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

from edgetailor.config import Budget
from edgetailor.control.telemetry import Readings, usable_memory_mb
from edgetailor_models.bundle import Manifest
from edgetailor_models.errors import UserError

# Overspending this many frames' budget reaches the cheapest rung, so that is all the mean can ever be over by.
DEBT_LIMIT_FRAMES = 32
CEILING_MARGIN = 0.99
LATENCY_WINDOW = 1024
FEWEST_FOR_P99 = 200
LEAST_DEFAULT_LATENCY_MS = 500.0
DEFAULT_LATENCY_PASSES = 64
DEFAULT_LEARNER_SHARE = 0.5  # of the rate at which this machine serves
LEARNER_LEAST_SHARE = 0.1
# Shares of the latency target.
WAIT_FOR_EACH_STEP = 0.18
FREE_WAIT = 0.06
LONGEST_WAIT = 0.6
CUT_SHORT_AT = 0.85
QUEUE_MEMORY_SECONDS = 1.0
QUEUE_RATE = 0.05
HEAT_A_SECOND = (0.2, -0.05)  # while over a ceiling, and while clear of it
CLEAR_BY = 0.97
MOST_HEAT = 3.0
MOST_REST = 9.0  # seconds for each second of work


class Controller:
    def __init__(self, manifest: Manifest, budget: Budget, stage_seconds: Sequence[float]) -> None:
        self.stage_seconds, self._manifest = stage_seconds, manifest
        self._macs = [stage.macs for stage in manifest.stages]
        self._ladder = [point.thresholds for point in manifest.ladder]
        self._recent: deque[tuple[int, int, float]] = deque(maxlen=LATENCY_WINDOW)
        self._debt = self._heat = self._queue_pressure = self._queue_pressure_at = self.rest_share = 0.0
        self._rung = 0
        self._readings = Readings()
        self.set_budget(budget)

    def set_budget(self, budget: Budget) -> None:
        """What is not given is chosen from the machine's measured speed and its memory."""
        check_budget(budget, self._manifest)
        full_pass = sum(self.stage_seconds)
        self.given = budget
        self._latency_ms = budget.latency_ms or max(LEAST_DEFAULT_LATENCY_MS, 1000 * DEFAULT_LATENCY_PASSES * full_pass)
        self._learner_rate = budget.learner_macs_per_second or DEFAULT_LEARNER_SHARE * self._macs[-1] / full_pass
        self.memory_mb = budget.memory_mb or usable_memory_mb()
        self.longest_wait, self.seconds_allowed = (
            share * self._latency_ms / 1000 for share in (LONGEST_WAIT, CUT_SHORT_AT)
        )
        self._aim = max(self._macs[0], CEILING_MARGIN * budget.mean_macs) if budget.mean_macs else self._macs[-1]
        self._debt = 0.0
        self._recent.clear()

    def thresholds(self, waited: float, now: float) -> tuple[list[float], bool]:
        """For a batch whose oldest frame has waited this long, and whether a budget has lowered them."""
        queueing = (1000 * waited / self._latency_ms - FREE_WAIT) / WAIT_FOR_EACH_STEP
        if queueing > 0:  # smoothed, so that one stall doesn't hold the learner back for seconds
            recent = self._recent_queueing(now)
            self._queue_pressure = recent + QUEUE_RATE * max(0.0, min(queueing, 3.0) - recent)
            self._queue_pressure_at = now
        depth_given_up = max(self._debt / (DEBT_LIMIT_FRAMES * self._aim), queueing - 1, self._heat - 1, 0.0)
        self._rung = min(int(depth_given_up * len(self._ladder)), len(self._ladder) - 1)
        return self._ladder[self._rung], self._rung > 0

    def record(self, exit: int, macs: int, seconds: float) -> None:
        """Account for one answered frame. Thresholds fall only while frames have cost more than the ceiling."""
        self._recent.append((exit, macs, seconds))
        self._debt = max(-DEBT_LIMIT_FRAMES * self._aim / 4, self._debt + macs - self._aim)

    def sense(self, readings: Readings, seconds: float) -> None:
        """Called every so many `seconds`. A missing reading counts as clear, and is reported."""
        self._readings = readings
        worst = max((value / ceiling for _, value, ceiling in self._ceilings() if value is not None), default=0.0)
        rate = HEAT_A_SECOND[0] if worst > 1 else HEAT_A_SECOND[1] if worst < CLEAR_BY else 0.0
        self._heat = min(max(self._heat + rate * seconds, 0.0), MOST_HEAT)
        self.rest_share = MOST_REST * max(0.0, self._heat - 2)

    def pressure(self, now: float) -> float:
        return max(self._heat, self._recent_queueing(now))

    def learner_allowance(self, now: float) -> float:
        """Multiply-adds a second. It is never nothing, since adapting is what brings the cost of serving back down."""
        return self._learner_rate * max(LEARNER_LEAST_SHARE, 1 - self.pressure(now))

    def problems(self) -> list[str]:
        found = []
        quickest, recent = 1000 * self.stage_seconds[0], self._recent.copy()
        if self._latency_ms < quickest:
            found.append(
                f"latency_ms = {self._latency_ms:g} is impossible: the first exit alone takes {quickest:.2f} ms"
            )
        elif (
            len(recent) >= FEWEST_FOR_P99
            and percentiles_ms(seconds for *_, seconds in recent)["p99"] > self._latency_ms
        ):
            found.append(f"p99 latency is over its target of {self._latency_ms:g} ms; raise it, or send fewer frames")
        for name, value, ceiling in self._ceilings():
            if value is None:
                found.append(f"{name} = {ceiling:g} is not enforced: there is no reading of it")
            elif value > ceiling and self._heat == MOST_HEAT:
                found.append(f"{name} = {ceiling:g} is impossible: it is {value:.1f} with the daemon all but idle")
        return found

    def status(self, now: float) -> dict[str, Any]:
        recent = self._recent.copy()
        chosen = {
            "latency_ms": self._latency_ms,
            "learner_macs_per_second": self._learner_rate,
            "memory_mb": self.memory_mb,
        }
        return {
            "latency_ms": percentiles_ms(seconds for *_, seconds in recent),
            "recent_exits": [sum(exit == each for exit, *_ in recent) for each in range(len(self._macs))],
            "recent_macs": sum(macs for _, macs, _ in recent) / max(1, len(recent)),
            "budget": self.given.model_dump()
            | chosen
            | {
                "stage_ms": [1000 * seconds for seconds in self.stage_seconds],
                "pressure": self.pressure(now),
                "thresholds": self._ladder[self._rung],
                "learner_allowance": self.learner_allowance(now),
            },
        }

    def _recent_queueing(self, now: float) -> float:
        return self._queue_pressure * math.exp(min(0.0, self._queue_pressure_at - now) / QUEUE_MEMORY_SECONDS)

    def _ceilings(self) -> list[tuple[str, float | None, float]]:
        names = [name for name in ("temperature_c", "power_w") if getattr(self.given, name)]
        return [(name, getattr(self._readings, name), getattr(self.given, name)) for name in names]


def check_budget(budget: Budget, manifest: Manifest) -> None:
    if budget.mean_macs is not None and budget.mean_macs < (least := manifest.stages[0].macs):
        raise UserError(f"mean_macs is below the cost of this model's first exit; raise it to {least}")


def percentiles_ms(seconds: Iterable[float]) -> dict[str, float]:
    ordered = sorted(seconds) or [0.0]
    return {f"p{share}": 1000 * ordered[share * (len(ordered) - 1) // 100] for share in (50, 99)}
