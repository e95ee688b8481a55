"""Sets exit thresholds and the learner's allowance. Costs are multiply-adds, and the caller supplies the time."""

from collections import deque
from typing import Any

from edgetailor.config import Budget
from edgetailor_models.bundle import Manifest
from edgetailor_models.errors import UserError

# Overspending this many frames' budget reaches the cheapest rung, so that is all the mean can ever be over by.
DEBT_LIMIT_FRAMES = 16
CEILING_MARGIN = 0.99
LATENCY_WINDOW = 256
LEARNER_BURST_SECONDS = 2.0
LEARNER_LEAST_SHARE = 0.1


class Controller:
    def __init__(self, manifest: Manifest, budget: Budget) -> None:
        cheapest = manifest.stages[0].macs
        if budget.mean_macs is not None and budget.mean_macs < cheapest:
            raise UserError(f"budget.mean_macs is below the cost of this model's first exit; raise it to {cheapest}")
        self._budget = budget
        self._ladder = [point.thresholds for point in manifest.ladder]
        self._aim = max(cheapest, CEILING_MARGIN * budget.mean_macs) if budget.mean_macs else manifest.full_macs
        self._debt = 0.0
        self._latencies: deque[float] = deque(maxlen=LATENCY_WINDOW)
        self._learner_balance = 0.0
        self._last_grant: float | None = None
        self.thresholds = self._ladder[0]

    def record(self, macs: int, seconds: float) -> None:
        """Account for one answered frame. Thresholds fall only while frames have cost more than the ceiling."""
        self._latencies.append(seconds)
        limit = DEBT_LIMIT_FRAMES * self._aim
        self._debt = max(-limit, self._debt + macs - self._aim)
        rung = int(max(0.0, self._debt) / limit * len(self._ladder))
        self.thresholds = self._ladder[min(rung, len(self._ladder) - 1)]

    def latency_ms(self, quantile: float) -> float:
        ordered = sorted(self._latencies.copy())
        return 1000 * ordered[int(quantile * (len(ordered) - 1))] if ordered else 0.0

    def learner_allowance(self) -> float:
        """A second. It is whole up to half the latency target, and least from the target on."""
        headroom = 2 * (1 - self.latency_ms(0.99) / self._budget.latency_ms)
        return self._budget.learner_macs_per_second * min(1.0, max(LEARNER_LEAST_SHARE, headroom))

    def learner_may_work(self, now: float) -> bool:
        """A job may start whenever earlier ones are paid off."""
        allowance = self.learner_allowance()
        earned = 0.0 if self._last_grant is None else allowance * (now - self._last_grant)
        self._learner_balance = min(self._learner_balance + earned, allowance * LEARNER_BURST_SECONDS)
        self._last_grant = now
        return self._learner_balance >= 0

    def charge_learner(self, macs: int) -> None:
        self._learner_balance -= macs

    def status(self) -> dict[str, Any]:
        return {
            **self._budget.model_dump(),
            "thresholds": self.thresholds,
            "learner_allowance": self.learner_allowance(),
        }
