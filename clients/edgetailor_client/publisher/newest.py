"""Reads a source in a thread, and keeps only its newest frame."""

import math
import threading
import time
from collections.abc import Callable, Iterator

from edgetailor_client.publisher.sources import Shot, Source, SourceError

RETRY_SECONDS = (0.25, 5.0)
POLL_SECONDS = 1.0


class Newest:
    """A live source is opened again whenever it fails, for as long as it takes."""

    def __init__(self, source: Source, report: Callable[[str | None], None], fps: float = math.inf) -> None:
        """`fps` is how often to ask a camera that gives one picture a request."""
        self._source, self._report, self._poll_seconds = source, report, 1 / fps or POLL_SECONDS
        self._changed = threading.Condition()
        self._shot: Shot | None = None
        self._ending: BaseException | None = None
        threading.Thread(target=self._read, daemon=True).start()

    def __iter__(self) -> Iterator[Shot]:
        return self

    def __next__(self) -> Shot:
        with self._changed:
            self._changed.wait_for(lambda: self._shot or self._ending)
            shot, self._shot = self._shot, None
        if shot is None:
            raise self._ending or StopIteration
        return shot

    def _read(self) -> None:
        ending: BaseException = StopIteration()
        try:
            self._follow() if self._source.is_live else self._play()
        except Exception as error:
            ending = error
        with self._changed:
            self._ending = ending
            self._changed.notify()

    def _play(self) -> int:
        count = 0
        try:
            for count, shot in enumerate(self._source.shots(paced=True), 1):  # noqa: B007
                self._report(None)
                with self._changed:
                    self._shot = shot
                    self._changed.notify()
        except SourceError:
            if count != 1:  # a camera that gives one picture may simply hang up after it
                raise
        return count

    def _follow(self) -> None:
        pause = RETRY_SECONDS[0]
        while True:
            started = time.monotonic()
            try:
                if self._play() == 1:
                    time.sleep(max(0.0, started + self._poll_seconds - time.monotonic()))
                    continue
                self._report(f"{self._source.name} ended; trying again")
            except SourceError as error:
                self._report(f"{error}; trying again")
            pause = (
                RETRY_SECONDS[0] if time.monotonic() - started > RETRY_SECONDS[1] else min(2 * pause, RETRY_SECONDS[1])
            )
            time.sleep(pause)
