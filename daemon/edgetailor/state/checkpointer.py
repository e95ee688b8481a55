"""Saves versions and the learner's snapshots from a thread of its own, cameras in turn, within the write cap."""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Sequence

from edgetailor.config import State
from edgetailor.messages import Snapshot, SnapshotQuestion
from edgetailor.serving.exchange import Exchange
from edgetailor.serving.registry import SHARED, Version
from edgetailor.state.checkpoints import CLASSES, FRAMES, KINDS, MEMORY, VERSIONS, CheckpointStore, Files
from edgetailor.state.parts import detach_weights, part_names
from edgetailor.state.write_cap import WriteCap
from edgetailor_client.errors import Refused
from edgetailor_models.bundle import Weights
from edgetailor_models.runtime.allocator import release_freed_memory

log = logging.getLogger(__name__)

TICK_SECONDS = 1.0
RETRY_SECONDS = 5.0
MEMORY_SECONDS = 10.0  # between one camera's snapshots
FRAMES_SECONDS = 600.0
FRAMES_SHARE = 0.1  # frames are large and soon replaced, so they are saved only while this little of the cap is used
LARGEST_FRAMES_SHARE = 0.25  # and only if they leave room for the next versions
ANSWER_SECONDS = 5.0
BLOCKED_SECONDS = 5.0
SPARE_CAMERAS = 64
LARGE_WRITE_BYTES = 2**20  # handing back less would only make the next frames fault their pages in again

Key = tuple[str, str | None]  # a kind of file, and a camera


class Checkpointer(threading.Thread):
    def __init__(
        self, store: CheckpointStore, exchange: Exchange, settings: State, cap: WriteCap | None = None
    ) -> None:
        super().__init__(name="checkpointer", daemon=True)
        self.store, self.lock, self.restored = store, threading.RLock(), threading.Event()
        self._exchange, self._pipeline, self._keep_frames = exchange, exchange.pipeline, settings.keep_frames
        self._cap, self._bytes_written = cap or WriteCap(settings.max_write_mb_per_hour * 1e6), 0
        self._stopping = threading.Event()
        self._saved: dict[Key, tuple[object, float]] = {}  # a mark of what was saved, and when
        self._capped: dict[Key, tuple[int, float]] = {}  # the bytes that it needs, and since when
        self._writing_since: float | None = None
        self._failure: str | None = None
        self._saved_classes = self._pipeline.registry.added
        store.check()

    def run(self) -> None:
        while not self.restore():
            if self._stopping.wait(RETRY_SECONDS):
                return
        while not self._stopping.wait(RETRY_SECONDS if self._failure else TICK_SECONDS):
            self.save(time.monotonic())

    def restore(self) -> bool:
        """Nothing is written until this has succeeded, or it could replace state that was merely out of reach."""
        cameras = self._pipeline.cameras
        try:
            for stored in () if self._exchange.settings.shadow else self.store.histories(cameras.limit + 1):
                camera, history = stored["camera"], [Version(**version) for version in stored["history"]]
                if camera is SHARED or cameras.get(camera, -math.inf).tracked:
                    self._pipeline.registry.replace(camera, history)
                    self._saved[VERSIONS, camera] = _mark_of(history), -math.inf
            if not self._exchange.settings.shadow and (added := self.store.added_classes()):
                self._saved_classes = self._pipeline.registry.added = self._pipeline.bundle.unpack_added(added["added"])
        except OSError as error:
            self._failure = f"adapted state cannot be read for now ({error.strerror})"
            return False
        self._failure = None
        self.restored.set()
        return True

    def stop(self) -> None:
        """A last save, for as long as it gets anywhere."""
        self._stopping.set()
        last, written = threading.Thread(target=self.save, args=(time.monotonic(), KINDS), daemon=True), None
        last.start()
        while last.is_alive() and written != (written := self._bytes_written):
            last.join(ANSWER_SECONDS + BLOCKED_SECONDS)
        if failure := "the disk is blocked" if last.is_alive() else self._failure:
            log.warning("stopping with state unsaved: %s", failure)

    def save(self, now: float, forced: Collection[str] = ()) -> str | None:
        """The `forced` kinds of file are saved at once, despite the cap. Returns what went wrong, if anything did."""
        if not self.restored.is_set():
            return self._failure
        with self.lock:
            failure, written = None, self._bytes_written
            try:
                if (added := self._pipeline.registry.added) is not self._saved_classes:
                    self._write(self.store.pack(CLASSES, SHARED, {"added": added.pack()}, {}))
                    self._saved_classes = added
                for kind in KINDS if self._exchange.connected else [VERSIONS]:
                    self._save_due(kind, now, kind in forced)
                if self._bytes_written > written:
                    self.store.trim(self._pipeline.cameras.limit + SPARE_CAMERAS)
                if self._bytes_written > written + LARGE_WRITE_BYTES:
                    release_freed_memory()
            except OSError as error:
                failure = f"adapted state cannot be saved ({error.strerror}); it is held in memory"
            except Refused as error:
                failure = f"what was learned cannot be saved: {error}"
            if failure:
                log.warning("%s", failure)
            self._failure = failure
            return failure

    def forget_snapshots(self) -> None:
        """A new learner counts its revisions afresh."""
        self._saved = {key: saved for key, saved in self._saved.copy().items() if key[0] == VERSIONS}

    def problems(self) -> list[str]:
        found = [*self.store.damage.copy().values(), self._failure]
        if (since := self._writing_since) and time.monotonic() - since > BLOCKED_SECONDS:
            found.append(f"the disk has been blocked for {time.monotonic() - since:.0f} s; state is held in memory")
        if cameras := sorted({camera or "all cameras" for _, camera in self._capped.copy()}):
            others = f" and {len(cameras) - 1} more" if cameras[1:] else ""
            found.append(f"the newest state of {cameras[0]}{others} is not saved yet; raise max_write_mb_per_hour")
        return [problem for problem in found if problem]

    def status(self) -> dict[str, object]:
        return {"bytes_written": self._bytes_written, "waiting_for_write_cap": bool(self._capped)}

    def _marks(self, kind: str) -> dict[str | None, object]:
        """For each camera, a value that changes when its file of this kind should."""
        cameras, revisions = self._pipeline.cameras.by_name.copy(), self._exchange.report.revisions
        if kind == VERSIONS:
            histories = self._pipeline.registry.histories()
            names = [name for name in (SHARED, *cameras) if name in histories or (kind, name) in self._saved]
            return {name: _mark_of(histories.get(name, ())) for name in names}
        frames = {SHARED: self._pipeline.frames} | {name: camera.frames for name, camera in cameras.items()}
        if kind == MEMORY:
            return dict(revisions)
        return {name: (revisions[name], frames.get(name)) for name in revisions if self._keep_frames}

    def _save_due(self, kind: str, now: float, forced: bool) -> None:
        marks, rest = self._marks(kind), {VERSIONS: 0.0, MEMORY: MEMORY_SECONDS, FRAMES: FRAMES_SECONDS}[kind]
        self._saved = {key: each for key, each in self._saved.items() if key[0] != kind or key[1] in marks}
        saved = {camera: self._saved.get((kind, camera), (None, -math.inf)) for camera in marks}
        changed = [name for name in marks if marks[name] != saved[name][0] or (forced and kind == MEMORY)]
        self._capped = {key: each for key, each in self._capped.items() if key[0] != kind or key[1] in changed}
        pack: Callable[[str, str | None], Files] = self._pack_history if kind == VERSIONS else self._pack_snapshot
        # Whoever was saved longest ago goes first.
        for camera in sorted(changed, key=lambda name: saved[name][1]):
            key = kind, camera
            if not forced and (now - saved[camera][1] < rest or not self._may_afford(key, now)):
                continue
            files = pack(kind, camera)
            size = sum(map(len, files.values()))
            fits = kind != FRAMES or size <= LARGEST_FRAMES_SHARE * self._cap.bytes_an_hour
            if forced or (fits and self._cap.affords(camera, size, now)):
                self._write(files)
                self._cap.record(camera, size, now)
            elif kind != FRAMES:
                self._capped[key] = size, now
                continue
            self._saved[key] = marks[camera], now
            self._capped.pop(key, None)

    def _may_afford(self, key: Key, now: float) -> bool:
        """Without the work of packing it."""
        if key[0] == FRAMES:
            return self._cap.share_used(now) < FRAMES_SHARE
        size, since = self._capped.get(key, (0, now))
        return not size or now - since > FRAMES_SECONDS or self._cap.affords(key[1], size, now)

    def _pack_history(self, kind: str, camera: str | None) -> Files:
        parts: dict[str, Weights] = {}
        history = detach_weights(
            [each._asdict() for each in self._pipeline.registry.histories().get(camera, ())], parts
        )
        if (kind, camera) in self._capped:  # versions that came and went while waiting would only use up the cap
            stored = self.store.stored_parts() | part_names(history[-1:])
            history = [version for version in history if part_names(version) <= stored]
        return self.store.pack(kind, camera, {"history": history}, {name: parts[name] for name in part_names(history)})

    def _pack_snapshot(self, kind: str, camera: str | None) -> Files:
        question = SnapshotQuestion(camera, kind == FRAMES, self.store.stored_parts())
        snapshot: Snapshot | None = self._exchange.ask(question, ANSWER_SECONDS)
        if snapshot is None:
            return {}
        if snapshot.frames is not None:
            return self.store.pack(kind, camera, snapshot.frames, {})
        return self.store.pack(kind, camera, snapshot.state, snapshot.parts)

    def _write(self, files: Files) -> None:
        self._writing_since = time.monotonic()
        try:
            self.store.write(files)
        finally:
            self._writing_since = None
        self._bytes_written += sum(map(len, files.values()))


def _mark_of(history: Sequence[Version]) -> object:
    return [(version.number, version.made) for version in history]
