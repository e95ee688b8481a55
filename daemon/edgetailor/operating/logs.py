"""Log lines that suit journald and spare the flash."""

import logging
import os
import queue
import threading
from collections import Counter
from contextlib import suppress

from edgetailor_client.text import printable

LINES_A_WINDOW = 30  # of each kind
WINDOW_SECONDS = 3600.0
WAITING_LINES = 256
SYSLOG_LEVELS = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}


class Journal(logging.Handler):
    """Writes from a thread, since the other end of stderr may be a blocked disk."""

    def __init__(self, descriptor: int = 2) -> None:
        super().__init__()
        self._descriptor, self._for_journald = descriptor, "JOURNAL_STREAM" in os.environ
        self._counts: Counter[object] = Counter()
        self._window_ends = 0.0
        self._lines: queue.Queue[str] = queue.Queue(WAITING_LINES)
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        if record.created >= self._window_ends:
            self._window_ends, self._counts = record.created + WINDOW_SECONDS, Counter()
        self._counts[record.msg] += 1
        if self._counts[record.msg] > LINES_A_WINDOW:
            return
        lines = [record.getMessage()]
        if self._counts[record.msg] == LINES_A_WINDOW:
            lines[0] += " (no more lines of this kind will be logged this hour)"
        if record.exc_info:
            lines += logging.Formatter().formatException(record.exc_info).splitlines()
        prefix = f"<{SYSLOG_LEVELS.get(record.levelno, 6)}>" if self._for_journald else f"{record.levelname} "
        with suppress(queue.Full):
            self._lines.put_nowait("".join(f"{prefix}{printable(line)}\n" for line in lines))

    def _write(self) -> None:
        while True:
            with suppress(OSError):
                os.write(self._descriptor, self._lines.get().encode())
