"""The latest changes of version, and refusals, with their reasons."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

log = logging.getLogger(__name__)

KEPT = 50

Entry = dict[str, Any]


class DecisionLog:
    def __init__(self, keep: Callable[[Entry], None] = lambda entry: None) -> None:
        self._entries: deque[Entry] = deque(maxlen=KEPT)
        self._keep = keep
        self._counts: Counter[str] = Counter()

    def add(self, frame: int, camera: str | None, kind: str, reason: str, version: int | None) -> None:
        self._counts[kind] += 1
        entry = {"frame": frame, "time": time.time(), "camera": camera, "kind": kind, "reason": reason}
        self._entries.append(entry := entry | {"model_version": version})
        self._keep(entry)
        log.info("%s: %s: %s", camera or "all cameras", kind, reason)

    def restore(self, earlier: list[Entry]) -> None:
        self._entries = deque([*earlier, *self._entries], KEPT)

    def status(self) -> dict[str, Any]:
        return {"event_counts": dict(self._counts), "events": list(self._entries)}
