"""Writes visits and decisions to the store from a thread of its own, within the write cap."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from edgetailor.config import State
from edgetailor.events.snapshots import Snapshot, snapshot_of
from edgetailor.events.store import EventStore
from edgetailor.serving.visits import Visit
from edgetailor.state.write_cap import HOUR, ROWS_SHARE, SNAPSHOTS_SHARE, WriteCap
from edgetailor_client.errors import Refused
from edgetailor_client.protocol import Message
from edgetailor_models.data.preprocess import Framing
from edgetailor_models.runtime.files import make_folder, write_durably

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25  # so that a burst of events is one write
IDLE_SECONDS = 5.0
UPKEEP_SECONDS = 60.0
BLOCKED_SECONDS = 5.0
WAITING_VISITS = 20_000
WAITING_PICTURES = 128
SNAPSHOTS_A_TICK = 8  # each takes a few milliseconds of a core
RETAKING_SHARE, SNAPSHOT_SHARE = 0.5, 0.95  # of their cap; past these there is no second snapshot, and no first
BATCHING_SHARE = 0.5  # of the rows' cap; past it, writes are spaced out
COMMIT_BYTES, ROW_BYTES = 6144, 1024  # a page for each camera's index, and a quarter of one for each event


@dataclass
class Entry:
    event_id: int
    framing: Framing
    is_written: bool = False
    snapshot: Snapshot | None = None  # not on disk yet
    snapshot_bytes: int = 0


class Recorder(threading.Thread):
    def __init__(self, store: EventStore, ids: Iterator[int], settings: State) -> None:
        """Events take their `ids` from the frames' count, so that either can be given a label."""
        super().__init__(name="recorder", daemon=True)
        self.store, self.cursors, self.purges = store, dict[str, int](), 0
        self.on_write: list[Callable[[], None]] = []
        self._ids, self._lock, self._bell, self._stopping = ids, threading.Lock(), threading.Event(), False
        self._told: dict[Visit, Framing] = {}
        self._decisions: deque[Message] = deque(maxlen=WAITING_VISITS)
        self._entries: dict[Visit, Entry] = {}
        self._saved_cursors: dict[str, int] = {}
        self._written_at = self._kept_up_at = self._skipped_at = self._lost_at = -HOUR
        self._writing_since: float | None = None
        self._failure: str | None = None
        self._snapshot_failure: str | None = None
        self._damage: list[str] = []
        self.files_cap = WriteCap(0)  # shared with the checkpointer
        self._snapshots_cap, self._rows_cap = WriteCap(0), WriteCap(0)
        self.set_settings(settings)

    def set_settings(self, settings: State) -> None:
        self._settings, whole = settings, settings.max_write_mb_per_hour * 1e6
        self._rows_cap.bytes_an_hour, self.files_cap.bytes_an_hour = ROWS_SHARE * whole, (1 - ROWS_SHARE) * whole
        self._snapshots_cap.bytes_an_hour = SNAPSHOTS_SHARE * whole

    def note_visit(self, visit: Visit, framing: Framing) -> None:
        """On the serving thread."""
        if len(self._told) > WAITING_PICTURES:  # the disk is blocked, and a whole frame may take megabytes
            visit.picture = None
        if len(self._told) < WAITING_VISITS:
            self._told[visit] = framing
        else:
            self._lost_at = time.monotonic()
        self._bell.set()

    def note_decision(self, decision: Message) -> None:
        self._decisions.append(decision)
        self._bell.set()

    def run(self) -> None:
        while not self._stopping:
            self.save(time.monotonic())
            time.sleep(TICK_SECONDS)
            self._bell.wait(IDLE_SECONDS)
            self._bell.clear()
        self.save(time.monotonic(), forced=True)
        self.store.close()

    def stop(self) -> None:
        self._stopping = True
        self._bell.set()
        self.join(BLOCKED_SECONDS)

    def save(self, now: float, forced: bool = False) -> None:
        with self._lock:
            self._take_in(now)
            self._writing_since = time.monotonic()
            try:
                self._write(now, forced)
                self._failure = None
            except Refused as error:
                self._failure = f"{error}; events are held in memory"
                log.warning("%s", self._failure)
            self._writing_since, self._damage = None, self.store.problems()

    def purge(self) -> None:
        with self._lock:
            self._take_in(time.monotonic())
            for visit, entry in self._entries.items():
                visit.picture, entry.snapshot, entry.snapshot_bytes = None, None, 0
            self.purges += 1
            self.store.delete_snapshots()

    def problems(self) -> list[str]:
        now, found = time.monotonic(), [*self._damage, self._failure, self._snapshot_failure]
        if (since := self._writing_since) and now - since > BLOCKED_SECONDS:
            found.append(f"events have waited {now - since:.0f} s for the disk")
        if now - self._skipped_at < UPKEEP_SECONDS:
            found.append("some events get no snapshot, to keep within the write cap; raise max_write_mb_per_hour")
        if now - self._lost_at < HOUR:
            found.append(f"events were dropped, since over {WAITING_VISITS:,} were waiting for the disk")
        return [problem for problem in found if problem]

    def _take_in(self, now: float) -> None:
        told = {visit: self._told.pop(visit) for visit in list(self._told)}
        held, allowance = sum(entry.snapshot is not None for entry in self._entries.values()), SNAPSHOTS_A_TICK
        for visit, framing in told.items():
            if visit not in self._entries:
                if len(self._entries) >= WAITING_VISITS:
                    del self._entries[next(iter(self._entries))]
                    self._lost_at = now
                self._entries[visit] = Entry(next(self._ids), framing)
            entry, picture, visit.picture = self._entries[visit], visit.picture, None
            share = RETAKING_SHARE if entry.snapshot_bytes else SNAPSHOT_SHARE
            used = max(self._snapshots_cap.share_used(now), self.files_cap.share_used(now))
            if picture is None or not self._settings.keep_frames:
                continue
            if used < share and held < WAITING_PICTURES:
                entry.snapshot, held, allowance = snapshot_of(*picture, framing), held + 1, allowance - 1
                time.sleep(TICK_SECONDS / SNAPSHOTS_A_TICK * (allowance < 0))
            elif not entry.snapshot_bytes:
                self._skipped_at = now

    def _write(self, now: float, forced: bool) -> None:
        is_upkeep = now - self._kept_up_at >= UPKEEP_SECONDS or forced
        due = {visit: entry for visit, entry in self._entries.items() if visit.has_ended or not entry.is_written}
        if is_upkeep:  # so that a kill leaves a long visit with nearly its true end
            due = dict(self._entries)
        decisions, cursors = list(self._decisions), dict(self.cursors)
        size = COMMIT_BYTES + ROW_BYTES * len({visit.camera for visit in due}) + ROW_BYTES // 4 * len(due)
        spacing = HOUR * size / ((1 - BATCHING_SHARE) * self._rows_cap.bytes_an_hour)
        if not forced and self._rows_cap.share_used(now) >= BATCHING_SHARE and now - self._written_at < spacing:
            return
        if due or decisions or (is_upkeep and cursors != self._saved_cursors):
            rows = {visit: self._row(visit, entry, now) for visit, entry in due.items()}
            self.store.write(list(rows.values()), decisions, cursors)
            self._rows_cap.record(None, size, now)
            self._written_at, self._saved_cursors = now, cursors
            for visit, row in rows.items():
                entry = self._entries.pop(visit) if row["end"] is not None else self._entries[visit]
                entry.is_written = True
                if "snapshot" in row:
                    entry.snapshot, entry.snapshot_bytes = None, row["snapshot_bytes"]
            for _ in decisions:
                self._decisions.popleft()
            for listener in self.on_write:
                listener()
        if due or is_upkeep:
            self.store.prune(self._settings.max_events_mb * 1e6, self._settings.keep_events_days * 24 * HOUR)
        self._kept_up_at = now if is_upkeep else self._kept_up_at

    def _row(self, visit: Visit, entry: Entry, now: float) -> Message:
        row = {"id": entry.event_id, "camera": visit.camera, "label": visit.label, "start": visit.start}
        row |= {"end": visit.last if visit.has_ended else None, "seen": visit.last}
        row |= {"confidence": visit.confidence_sum / visit.frames, "model_version": visit.best.model_version}
        if snapshot := entry.snapshot:
            name, size = f"{entry.event_id}{snapshot.suffix}", len(snapshot.content)
            try:
                make_folder(self.store.snapshots)
                write_durably(self.store.snapshots / name, snapshot.content)
            except OSError as error:  # the row may still fit
                self._snapshot_failure = f"snapshots cannot be saved ({error.strerror})"
                return row
            self._snapshot_failure = None
            for cap in (self._snapshots_cap, self.files_cap):
                cap.record("", size, now)  # no camera has that name
            row |= {"snapshot": name, "snapshot_bytes": size, "replaced_bytes": entry.snapshot_bytes}
        return row
