"""A frame's path through the model. The daemon and `replay` both drive this."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgetailor.config import Config
from edgetailor.control.controller import Controller
from edgetailor.messages import Served
from edgetailor.serving.cameras import Camera, Cameras
from edgetailor.serving.cascade import Terms, Verdict, run_cascade
from edgetailor.serving.engines.engine import open_engine, time_stages
from edgetailor.serving.recent import RecentFrames, frame_ring
from edgetailor.serving.registry import Model, Registry
from edgetailor_client.errors import InternalError, UnknownLabel
from edgetailor_client.protocol import Result
from edgetailor_models.bundle import Bundle
from edgetailor_models.data.layout import Layout
from edgetailor_models.runtime.ood import is_blank, is_flat

UNLEARNED = (1024, 16 * 2**20)  # at most this many frames, and this many bytes of them


class Job(NamedTuple):
    frame: np.ndarray
    camera: str
    arrived: float  # on the performance counter, as is the deadline
    deadline: float = math.inf
    captured: float | None = None


OnResult = Callable[[Job, Result, bool, bool], None]  # also told whether the label changed, and whether it is rare


class Pipeline:
    """`answer` belongs to one thread. Others may read and swap what it uses, and never block it."""

    def __init__(
        self,
        bundle: Bundle,
        config: Config,
        frame_ids: Iterator[int] | None = None,
        stage_seconds: Sequence[float] | None = None,
    ) -> None:
        """Given `stage_seconds`, the clock is the caller's, and no answer depends on the real one."""
        self.manifest = manifest = bundle.manifest
        self.spec = spec = manifest.input
        engine = open_engine(config.serving.engine, bundle)
        self.engine_name, self.registry = engine.name, Registry(engine, bundle)
        self.cameras = Cameras(config.serving.max_cameras, len(manifest.classes), self.registry.forget)
        self._simulated = stage_seconds is not None
        blank = spec.normalise(np.zeros((1, *spec.shape), spec.dtype))
        self.controller = Controller(
            manifest, config.budget, stage_seconds or time_stages(self.registry.initial.stages, blank)
        )
        self.on_result: OnResult | None = None
        self.recent, self.unlearned = RecentFrames(spec), frame_ring(spec, *UNLEARNED)
        self._is_blank = is_blank if spec.layout is Layout.RGB else is_flat
        self._frame_ids = frame_ids or itertools.count()
        self._exits, self._cut_short = [0] * len(manifest.stages), 0

    def answer(
        self, jobs: Sequence[Job], now: float, hurried: bool = False
    ) -> Iterator[tuple[int, Result | InternalError]]:
        """Each job's position and result, as soon as it is known. The books are done once the caller has sent it.

        The latency target bears on the answers only if `hurried`.
        """
        cameras = [self.cameras.get(job.camera, now) for job in jobs]
        batches: dict[int, tuple[Model, list[int]]] = {}
        for position, job in enumerate(jobs):
            model = self.registry.serving(job.camera)
            batches.setdefault(id(model), (model, []))[1].append(position)

        controller = self.controller
        thresholds, binding = controller.thresholds(now - min(job.arrived for job in jobs) if hurried else 0.0, now)
        allowed = controller.seconds_allowed if hurried else math.inf
        for model, positions in batches.values():
            terms = [
                Terms(min(jobs[p].deadline, jobs[p].arrived + allowed), cameras[p].rarity() if binding else None)
                for p in positions
            ]
            frames = (
                jobs[positions[0]].frame[None] if len(positions) == 1 else np.array([jobs[p].frame for p in positions])
            )
            images = self.spec.normalise(frames)
            for verdict in run_cascade(model.stages, images, thresholds, terms, controller.stage_seconds):
                position = positions[verdict.position]
                job, camera = jobs[position], cameras[position]
                if not verdict.confidence > 0:
                    yield position, InternalError("the model's output for this frame is not finite")
                    continue
                result, served = self._result(job, camera, model, verdict, images[verdict.position])
                yield position, result
                self._account(job, camera, result, served)

    @property
    def frames(self) -> int:
        return sum(self._exits)

    def class_id(self, label: str) -> int:
        if label not in self.manifest.classes:
            raise UnknownLabel(f"{label!r:.80} is not one of the model's classes, which `status --json` lists")
        return self.manifest.classes.index(label)

    def status(self, now: float) -> dict[str, Any]:
        manifest, exits = self.manifest, list(self._exits)
        spent = sum(count * stage.macs for count, stage in zip(exits, manifest.stages, strict=True))
        model = {"arch": manifest.arch, "classes": manifest.classes, "macs": manifest.full_macs}
        return {
            "model": model | {"engine": self.engine_name, "shape": self.spec.shape, "layout": self.spec.layout.value},
            "frames": sum(exits),
            "cut_short_frames": self._cut_short,
            "untracked_frames": self.cameras.untracked_frames,
            "exits": exits,
            "mean_macs": spent / max(1, sum(exits)),
            **self.controller.status(now),
            "cameras": {
                name: camera.status(now) | self.registry.status(name)
                for name, camera in self.cameras.by_name.copy().items()
            },
        }

    def _result(
        self, job: Job, camera: Camera, model: Model, verdict: Verdict, image: np.ndarray
    ) -> tuple[Result, Served]:
        _, exit, class_id, confidence, odds, features, cut_short = verdict
        blank = self._is_blank(image)
        unknown = blank or model.geometry[exit].is_unknown(features, class_id)
        steady, classes, frame_id = camera.steady.update(odds), self.manifest.classes, next(self._frame_ids)
        served = (frame_id, job.camera, job.frame.tobytes(), class_id, unknown, confidence, blank)
        self.recent.answered.append(served)
        answer = (classes[class_id], class_id, confidence, exit + 1, model.version.number, classes[steady], steady)
        return Result(frame_id, *answer, unknown, cut_short), served

    def _account(self, job: Job, camera: Camera, result: Result, served: Served) -> None:
        seconds = 0.0 if self._simulated else time.perf_counter() - job.arrived
        self._exits[result.exit - 1] += 1
        self._cut_short += result.cut_short
        self.controller.record(result.exit - 1, seconds)
        if on_result := self.on_result:
            changed = camera.tracked and result.steady_class_id != camera.steady_class
            on_result(job, result, changed, not result.unknown and camera.is_rare(result.class_id))
        camera.steady_class = result.steady_class_id
        camera.count(result.class_id, result.unknown, seconds)
        if camera.tracked:
            self.unlearned.append(served)
