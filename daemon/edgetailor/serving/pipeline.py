"""A frame's path through the model. The daemon and `replay` both drive this."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from edgetailor.config import Config
from edgetailor.control.controller import Controller
from edgetailor.method import Method
from edgetailor.serving.cameras import Camera, Cameras
from edgetailor.serving.cascade import Terms, Verdict, run_cascade
from edgetailor.serving.engines.engine import open_engine, time_stages
from edgetailor.serving.recent import RecentFrames, frame_ring
from edgetailor.serving.registry import Backbone, Model, Registry
from edgetailor.serving.reuse import Sketch, is_unchanged
from edgetailor.serving.semantic_cache import SemanticCache
from edgetailor.serving.visits import OnVisit, Original, Visit
from edgetailor_client.errors import InternalError, UnknownLabel
from edgetailor_client.protocol import Result
from edgetailor_models.bundle import Bundle
from edgetailor_models.data.layout import Layout
from edgetailor_models.runtime.ood import is_blank, is_flat

UNLEARNED = (1024, 16 * 2**20)  # at most this many frames, and this many bytes of them


class Job(NamedTuple):
    frame: np.ndarray  # it is kept, so the caller must not change it
    camera: str
    arrived: float  # on the performance counter, as is the deadline
    deadline: float = math.inf
    captured: float | None = None
    original: Original | None = None


class Answer(NamedTuple):
    """What the network made of a frame, and everything that this depended on."""

    sketch: Sketch
    model: Model
    terms: Terms
    class_id: int
    own_class_id: int  # among the bundle's classes, which are all that the learner knows
    exit: int
    confidence: float
    odds: np.ndarray
    unknown: bool
    blank: bool
    cut_short: bool


Reply = tuple[int, Result | InternalError, bool]  # a job's position, its result, and whether to send the next whole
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
        self.bundle = bundle
        self.manifest = manifest = bundle.manifest
        self.spec = spec = manifest.input
        engine = open_engine(config.serving.engine, bundle)
        self.engine_name, self.registry = engine.name, Registry(engine, bundle)
        self._identity = bundle.fingerprint
        self._reuses, self._own_classes = config.serving.reuse, tuple(manifest.classes)
        self._caches = self._reuses and config.learning.method is Method.DEFAULT and not config.learning.shadow
        self.on_visit: OnVisit | None = None
        self.cameras = Cameras(config.serving.max_cameras, self.classes, self.registry.forget, self._tell_of_visit)
        self._simulated = stage_seconds is not None
        blank = spec.normalise(np.zeros((1, *spec.shape), spec.dtype))
        self.controller = Controller(
            manifest, config.budget, stage_seconds or time_stages(self.registry.initial.backbone.stages, blank)
        )
        self.on_result: OnResult | None = None
        self.recent, self.unlearned = RecentFrames(spec), frame_ring(spec, *UNLEARNED)
        self._is_blank = is_blank if spec.layout is Layout.RGB else is_flat
        self._frame_ids = frame_ids or itertools.count()
        self._exits, self._cut_short, self._reused, self._macs = [0] * len(manifest.stages), 0, 0, 0

    def answer(self, jobs: Sequence[Job], now: float, hurried: bool = False) -> Iterator[Reply]:
        """Each job's reply, as soon as it is known. Visits and the learner hear of it once it is sent.

        The latency target bears on the answers only if `hurried`.
        """
        controller, added = self.controller, self.registry.added
        rung, binding = controller.thresholds(now - min(job.arrived for job in jobs) if hurried else 0.0, now)
        allowed, classes = controller.seconds_allowed if hurried else math.inf, self._own_classes + added.names
        batches: dict[Backbone, list[tuple[int, Camera, Model, Terms]]] = {}
        waiting, sketches = set(), [Sketch(job.frame) for job in jobs]
        for position, job in enumerate(jobs):
            camera, model = self.cameras.get(job.camera, now), self.registry.serving(job.camera)
            if camera.classes != classes:
                camera.take_classes(classes)
            own = model.thresholds
            thresholds = rung if own is None else list(map(min, own, rung)) if binding else own
            deadline = min(job.deadline, job.arrived + allowed)
            if not (last := camera.computed) or last.model is not model or last.terms.added is not added:
                last, camera.cache = None, SemanticCache() if self._caches else None
            rarity = camera.rarity() if binding else None
            terms = Terms(thresholds, model.classifiers, added, deadline, rarity, camera.cache)
            # One camera's frames keep their order.
            if last and camera not in waiting and _still_holds(last, sketches[position], terms):
                yield from self._reply(position, job, sketches[position], camera, last)
            else:
                waiting.add(camera)
                batches.setdefault(model.backbone, []).append((position, camera, model, terms))

        for backbone, batch in batches.items():
            images = self.spec.normalise_each([jobs[each[0]].frame for each in batch])
            for verdict in run_cascade(backbone.stages, images, [each[3] for each in batch], controller.stage_seconds):
                position, camera, model, terms = batch[verdict.position]
                if not verdict.confidence > 0:
                    yield position, InternalError("the model's output for this frame is not finite"), False
                    continue
                answer = self._read(verdict, sketches[position], images[verdict.position], model, terms)
                camera.computed = answer if self._reuses else None
                yield from self._reply(position, jobs[position], sketches[position], camera, answer)
                if terms.cache and verdict.lookup and verdict.exit and not verdict.cut_short:
                    terms.cache.add(verdict.lookup, answer.class_id, answer.odds, answer.unknown)

    @property
    def frames(self) -> int:
        return sum(self._exits)

    @property
    def classes(self) -> tuple[str, ...]:
        return self._own_classes + self.registry.added.names

    def class_id(self, label: str) -> int:
        """Among the bundle's own."""
        if label not in self._own_classes:
            raise UnknownLabel(f"{label!r:.80} is not one of the model's classes, which `status --json` lists")
        return self._own_classes.index(label)

    def status(self, now: float) -> dict[str, Any]:
        manifest, exits = self.manifest, list(self._exits)
        model = {"arch": manifest.arch, "id": self._identity, "classes": list(self.classes), "macs": manifest.full_macs}
        return {
            "model": model | {"engine": self.engine_name, "shape": self.spec.shape, "layout": self.spec.layout.value},
            "frames": sum(exits),
            "cut_short_frames": self._cut_short,
            "reused_frames": self._reused,
            "untracked_frames": self.cameras.untracked_frames,
            "exits": exits,
            "mean_macs": self._macs / max(1, sum(exits)),
            **self.controller.status(now),
            "cameras": {
                name: camera.status(now) | self.registry.status(name)
                for name, camera in self.cameras.by_name.copy().items()
            },
        }

    def _read(self, verdict: Verdict, sketch: Sketch, image: np.ndarray, model: Model, terms: Terms) -> Answer:
        _, exit, class_id, confidence, odds, features, cut_short, lookup = verdict
        blank, is_added = self._is_blank(image), class_id >= len(self._own_classes)
        if lookup and lookup.hit:
            unknown = blank or lookup.hit.unknown
        else:
            unknown = blank or (not is_added and model.geometry[exit].is_unknown(features, class_id))
        own = int(odds[: len(self._own_classes)].argmax()) if is_added else class_id
        return Answer(sketch, model, terms, class_id, own, exit, confidence, odds, unknown, blank, cut_short)

    def _reply(self, position: int, job: Job, sketch: Sketch, camera: Camera, answer: Answer) -> Iterator[Reply]:
        computed, model, _, class_id, own_class_id, exit, confidence, odds, unknown, blank, cut_short = answer
        steady, classes, frame_id = camera.steady.update(odds), camera.classes, next(self._frame_ids)
        reused = computed is not sketch
        served = (frame_id, job.camera, sketch.content, own_class_id, unknown, confidence, blank)
        self.recent.answered.append(served)
        said = (classes[class_id], class_id, confidence, exit + 1, model.version.number, classes[steady], steady)
        result, visits = Result(frame_id, *said, unknown, cut_short, reused), camera.visits
        moment = time.time() if job.captured is None else float(job.captured)
        is_rare, may_ask = not unknown and camera.is_rare(class_id), self.on_visit and type(job.original) is float
        # Before the reply, so that a `status` which follows it has counted the frame.
        macs, seconds = 0 if reused else self.manifest.stages[exit].macs, time.perf_counter() - job.arrived
        self._exits[exit] += 1
        self._cut_short += cut_short
        self._reused += reused
        self._macs += macs
        self.controller.record(exit, macs, seconds := 0.0 if self._simulated else seconds)
        camera.reused_frames += reused
        camera.count(class_id, unknown, seconds)
        yield position, result, bool(may_ask and visits and visits.wants_whole(result.label, moment, is_rare))

        if on_result := self.on_result:
            on_result(job, result, camera.tracked and steady != camera.steady_class, is_rare)
        camera.steady_class = steady
        if visits:
            visits.observe(result, moment, is_rare, job.frame, job.frame if job.original is None else job.original)
            self.unlearned.append(served)

    def _tell_of_visit(self, visit: Visit) -> None:
        if self.on_visit:
            self.on_visit(visit)
        else:
            visit.picture = None


def _still_holds(last: Answer, sketch: Sketch, terms: Terms) -> bool:
    is_same_depth = last.terms.thresholds == terms.thresholds and not last.cut_short
    return is_same_depth and is_unchanged(sketch, last.sketch, last.odds)
