"""The latest changes of version, and refusals, with their reasons."""

import logging
import time
from collections import Counter, deque
from typing import Any

log = logging.getLogger(__name__)

KEPT = 50


class DecisionLog:
    def __init__(self) -> None:
        self._entries: deque[dict[str, Any]] = deque(maxlen=KEPT)
        self._counts: Counter[str] = Counter()

    def add(self, frame: int, camera: str | None, kind: str, reason: str, version: int | None) -> None:
        self._counts[kind] += 1
        entry = {"frame": frame, "time": time.time(), "camera": camera, "kind": kind, "reason": reason}
        self._entries.append(entry | {"model_version": version})
        log.info("%s: %s: %s", camera or "all cameras", kind, reason)

    def status(self) -> dict[str, Any]:
        return {"event_counts": dict(self._counts), "events": list(self._entries)}
