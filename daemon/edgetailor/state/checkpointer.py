"""Saves adapted weights and the learner's memory from a thread of its own, within a cap on bytes an hour."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator

from edgetailor.config import State
from edgetailor.serving.exchange import Exchange
from edgetailor.serving.registry import Version
from edgetailor.state.checkpoints import MEMORY, VERSIONS, CheckpointStore
from edgetailor.state.records import pack_record, unpack_record
from edgetailor_models.runtime.allocator import release_freed_memory

log = logging.getLogger(__name__)

ROUND_SECONDS = 1.0
MEMORY_SECONDS = (20.0, 600.0)  # between saves, when the weights have changed and when only the buffers have
BLOCKED_SECONDS = 5.0
RETRY_SECONDS = 5.0
SPARE_CAMERAS = 64
KEPT_FOR_VERSIONS = 0.25  # of the bytes in hand


class Checkpointer(threading.Thread):
    def __init__(self, shelf: CheckpointStore, exchange: Exchange, settings: State) -> None:
        super().__init__(name="checkpointer", daemon=True)
        self.settings, self.lock = settings, threading.RLock()
        self.restored = threading.Event()
        self.bytes_written = 0
        self._shelf, self._exchange = shelf, exchange
        self._stopping = threading.Event()
        self._saved: dict[str | None, Version | None] = {}
        self._asked: dict[str | None, tuple[float, Version | None, int]] = {}
        self._in_hand = self._most_in_hand
        self._writing_since: float | None = None
        self._failure: str | None = None
        self._capped = False
        shelf.check_format()

    def run(self) -> None:
        try:
            for stored in map(unpack_record, () if self._exchange.settings.shadow else self._stored(VERSIONS)):
                history = [Version(**version) for version in stored["history"]]
                self._exchange.restore(stored["camera"], history)
                self._saved[stored["camera"]] = history[-1] if history else None
        except OSError as error:
            self._shelf.damage["folder"] = f"adapted state could not be read ({error.strerror})"
        finally:
            self.restored.set()
        while not self._stopping.wait(RETRY_SECONDS if self._failure else ROUND_SECONDS):
            self._in_hand = min(self._in_hand + self._most_in_hand * ROUND_SECONDS / 3600, self._most_in_hand)
            self.save()
            self._ask_for_memories(time.monotonic())

    def stop(self, seconds: float) -> None:
        """A last save, unless the disk is blocked."""
        self._stopping.set()
        last = threading.Thread(target=self.save, args=(True,), daemon=True)
        last.start()
        last.join(seconds)

    def stored_memories(self) -> Iterator[bytes]:
        """Those on disk, then any that are still waiting to be written."""
        with self.lock:
            waiting = self._exchange.memories.copy()
            return iter([*self._stored(MEMORY, skipped=waiting), *waiting.values()])

    def save(self, despite_cap: bool = False) -> str | None:
        """Returns what went wrong, if anything did."""
        with self.lock:
            self._writing_since, self._capped = time.monotonic(), False
            try:
                self._save(despite_cap)
                self._failure = None
            except OSError as error:
                self._failure = f"adapted state cannot be saved ({error.strerror}); it is held in memory"
                log.warning("%s", self._failure)
            finally:
                self._writing_since = None
            return self._failure

    def problems(self) -> list[str]:
        found = [*self._shelf.damage.copy().values(), self._failure]
        if (since := self._writing_since) and time.monotonic() - since > BLOCKED_SECONDS:
            found.append(f"the disk has been blocked for {time.monotonic() - since:.0f} s; state is held in memory")
        return [problem for problem in found if problem]

    def status(self) -> dict[str, object]:
        return {"bytes_written": self.bytes_written, "waiting_for_write_cap": self._capped}

    @property
    def _most_in_hand(self) -> float:
        """Half the cap may be saved up, and half is earned in an hour. So no hour passes the cap."""
        return self.settings.max_write_mb_per_hour * 1e6 / 2

    def _stored(self, kind: str, skipped: Iterable[str | None] = ()) -> Iterator[bytes]:
        files, newer = (
            self._shelf.newest(kind)[: self._exchange.pipeline.cameras.limit + 1],
            {self._shelf.file(kind, camera) for camera in skipped},
        )
        return filter(None, (self._shelf.read(file) for file in files if file not in newer))

    def _save(self, despite_cap: bool) -> None:
        written, lineages = self.bytes_written, self._exchange.lineages()
        for camera, lineage in lineages.items():
            history = list(lineage.history)
            live = history[-1] if history else None
            if live is self._saved.get(camera):
                continue
            if self._affords(sum(w.nbytes for version in history for w in version.weights.values()), 0, despite_cap):
                self._write(
                    VERSIONS, camera, pack_record({"camera": camera, "history": [v._asdict() for v in history]})
                )
                self._saved[camera] = live
        for camera, record in self._exchange.memories.copy().items():
            if self._affords(len(record), KEPT_FOR_VERSIONS, despite_cap):
                self._write(MEMORY, camera, record)
                if self._exchange.memories.get(camera) is record:
                    del self._exchange.memories[camera]
        if self.bytes_written > written:
            self._saved = {camera: version for camera, version in self._saved.items() if camera in lineages}
            self._shelf.trim(self._exchange.pipeline.cameras.limit + SPARE_CAMERAS)
            release_freed_memory()

    def _affords(self, size: int, reserve: float, despite_cap: bool) -> bool:
        affords = despite_cap or self._in_hand - size - 4096 >= reserve * self._most_in_hand
        self._capped |= not affords
        return affords

    def _write(self, kind: str, camera: str | None, record: bytes) -> None:
        self._shelf.write(kind, camera, record)
        self._in_hand -= len(record)
        self.bytes_written += len(record)

    def _ask_for_memories(self, now: float) -> None:
        """One at a time, since each is held here until it is written."""
        exchange = self._exchange
        progress = {
            name: (lineage.history[-1] if lineage.history else None, exchange.frames_of(name))
            for name, lineage in exchange.lineages().items()
        }
        self._asked = {name: self._asked.get(name, (now - MEMORY_SECONDS[0], None, 0)) for name in progress}
        if exchange.memories:
            return
        for name, (asked_at, version, frames) in sorted(self._asked.items(), key=lambda item: item[1][0]):
            live, seen = progress[name]
            if seen != frames and now - asked_at >= MEMORY_SECONDS[live is version]:
                self._asked[name] = now, live, seen
                exchange.wanted_memories.append(name)
                return
